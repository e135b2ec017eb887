"""diskimage-builder elements: which ones a build uses, their digests and packages, and running them."""

import hashlib
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import diskimage_builder  # type: ignore[import-untyped]

from ...core import documents, files, logs, paths, process
from ...core.findings import Failure, Finding, Stage
from ...core.process import namespaces
from ..store import tree
from . import ownership

BUNDLED = Path(str(resources.files("omnia_guest.elements")))
DIB = Path(diskimage_builder.__file__).parent
BASE = "omnia-debian"
GUEST = "omnia-guest"
_PACKAGES = "package-installs.yaml"
_SIZE_LIMIT = 64 * 1024**2


@dataclass(frozen=True)
class Source:
    """An element, read once, so that what is hashed is what runs."""

    name: str
    folder: Path
    files: Mapping[str, tuple[bytes, bool]]  # content, and whether it is executable

    @property
    def sha256(self) -> str:
        return tree.digest({n: (hashlib.sha256(data).hexdigest(), x) for n, (data, x) in self.files.items()})

    def packages(self) -> list[str]:
        if _PACKAGES not in self.files:
            return []
        document = documents.read_yaml(self.folder / _PACKAGES)
        fix = "Write one Debian package a line, with a colon after it, such as `htop:`."
        if not isinstance(listed := document.data or {}, dict):
            raise Failure(document.finding((), "This is not a list of packages.", fix))
        for name, options in listed.items():
            if options or not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", str(name)):
                raise Failure(document.finding((name,), f"{name} is not a plain package name.", fix))
        return [str(name) for name in listed]

    def write(self, parent: Path) -> None:
        """Copy it with the modes that git would keep, whatever the umask was."""
        home = parent / self.name
        home.mkdir(parents=True)
        for name, (data, executable) in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(data)
            (home / name).chmod(0o755 if executable else 0o644)
        for folder in home.glob("**/"):
            folder.chmod(0o755)


def read(folder: Path) -> Source:
    name = paths.real(folder).name
    if not folder.is_dir() or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        fix = "Give an element's own folder, named with letters, digits and dashes."
        raise Failure(Finding(Stage.INPUT, f"{folder} is not an element.", fix, file=str(folder)))
    found = [n for n, _ in tree.walk(folder) if not {".git", "__pycache__"} & set(n.split("/"))]
    found = [n for n in found if not files.is_macos_metadata(n)]
    if sum((folder / n).lstat().st_size for n in found) > _SIZE_LIMIT:
        message = f"{folder} is larger than an element's limit of {_SIZE_LIMIT >> 20} MiB."
        raise Failure(Finding(Stage.INPUT, message, "Ship large files as an image.", file=str(folder)))
    return Source(name, folder, {n: _file(folder, n) for n in found if not _is_folder(folder / n)})


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _file(folder: Path, name: str) -> tuple[bytes, bool]:
    path = folder / name
    if path.is_symlink() or not path.is_file():
        fix = "Put the file itself there, or make the link in an install.d hook."
        raise Failure(Finding(Stage.INPUT, f"{path} is not a plain file.", fix, file=str(path)))
    data, phase = path.read_bytes(), name.partition("/")[0]
    if name.startswith("element-") or phase.endswith(".d"):
        data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    # diskimage-builder silently skips a hook that is not executable, or has a dot in its name.
    hook = phase.endswith(".d") and phase != "environment.d" and data.startswith(b"#!")
    if hook and not re.fullmatch(r"[\w-]+", path.name, re.ASCII):
        message = f"diskimage-builder would skip the hook {path}."
        fix = "Name it with letters, digits and dashes only, such as 60-site."
        raise Failure(Finding(Stage.INPUT, message, fix, file=str(path)))
    return data, hook or bool(path.stat().st_mode & 0o100)


def bundled() -> list[Source]:
    return [read(folder) for folder in sorted(BUNDLED.glob("omnia-*"))]


def of_site(folders: Iterable[Path]) -> list[Source]:
    sources = [read(folder) for folder in folders]
    taken = {path.name for path in (*BUNDLED.iterdir(), *(DIB / "elements").iterdir())}
    for source in sources:
        place = str(source.folder)
        if source.name in taken:
            message = f"There already is an element called {source.name}."
            raise Failure(Finding(Stage.INPUT, message, "Rename the folder.", file=place))
        tops = {name.partition("/")[0] for name in source.files}
        if not any(top.endswith(".d") or top in ("static", _PACKAGES, "element-deps") for top in tops):
            message = f"{place} holds no hooks, no static/ and no {_PACKAGES}, so it would add nothing."
            raise Failure(Finding(Stage.INPUT, message, "Give the element's own folder.", file=place))
        taken.add(source.name)
    return sources


def run(
    sources: Sequence[Source],
    top: Sequence[str],
    work: Path,
    epoch: int,
    env: Mapping[str, str],
    owners: Path | None = None,
) -> Path:
    """Run the elements `top` and what they depend on, with `work/inputs` as their input. Returns the tree.

    With `owners`, which all but root must give, the tree's owners are set aside in that archive.
    """
    for source in sources:
        source.write(work / "inputs/elements")
    # Mounts and processes end with the namespaces, even after `kill -9`. Hooks get no network.
    alone = ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--kill-child", "--mount-proc"]
    script = Path(__file__).with_name("run-elements.sh")
    process.run(
        [*namespaces.as_root(), *process.TIED, *alone, "bash", script, work, DIB, *top],
        stage=Stage.ARTIFACT,
        timeout=3600,
        log=logs.folder() / f"{top[0]}.log",
        cwd=work,
        fix="Mend the hook that failed; the log has its whole output.",
        env={
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "LC_ALL": "C",
            "SOURCE_DATE_EPOCH": str(epoch),
            "DIB_PYTHON_EXEC": sys.executable,
            "OMNIA_STATIC_ORDER": " ".join(source.name for source in sources),
            **env,
        },
    )
    if owners:
        ownership.set_aside(work / "mnt", owners, epoch)
    tree.clamp_times(work / "mnt", epoch)
    return work / "mnt"
