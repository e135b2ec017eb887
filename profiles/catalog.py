"""Find profiles and groups: those bundled with the package, or those in a release's `profiles/` folder."""

from pathlib import Path

from ..core import documents, files
from ..core.findings import Failure, Finding, Stage
from .model import Group, Profile

DEFAULT_PROFILE = "portable-x86-64"
FIRST_GROUP = "service_kube_control_plane"
_HERE = Path(__file__).parent


def profile_files() -> list[Path]:
    return sorted((_HERE / "data").glob("*.yml"))


def group_files() -> list[Path]:
    return sorted((_HERE / "groups").glob("*.yml"))


def group_names() -> list[str]:
    return [path.stem for path in group_files()]


def profile(name_or_file: str = DEFAULT_PROFILE) -> Profile:
    bundled = {path.stem: path for path in profile_files()}
    path = bundled.get(name_or_file, Path(name_or_file))
    if not path.exists():
        message = f"{name_or_file} is neither a bundled profile nor a file."
        raise Failure(Finding(Stage.INPUT, message, f"Name a file, or one of: {', '.join(bundled)}."))
    return documents.load(path, Profile)


def group(name: str = FIRST_GROUP) -> Group:
    bundled = {path.stem: path for path in group_files()}
    if name not in bundled:
        fix = f"Name one of: {', '.join(bundled)}."
        raise Failure(Finding(Stage.INPUT, f"There is no group file for {name!r}.", fix, field="group"))
    return documents.load(bundled[name], Group)


def export(folder: Path) -> list[Path]:
    """Copy the bundled profiles and groups to a release's `profiles/` folder."""
    copies = {folder / path.name: path for path in profile_files()}
    copies |= {folder / "groups" / path.name: path for path in group_files()}
    for copy, original in copies.items():
        files.write(copy, original.read_bytes())
    return list(copies)


def read_exported(folder: Path) -> tuple[dict[str, Profile], dict[str, Group]]:
    profiles = [documents.load(path, Profile, stage=Stage.ARTIFACT) for path in sorted(folder.glob("*.yml"))]
    groups = [
        documents.load(path, Group, stage=Stage.ARTIFACT) for path in sorted(folder.glob("groups/*.yml"))
    ]
    return {each.name: each for each in profiles}, {each.name: each for each in groups}
