"""`dist/latest`, which moves neither to an older version nor to a lower grade unless it is told to."""

import re
from contextlib import suppress
from pathlib import Path

from ..core import files
from ..core.findings import Finding, Severity, Stage
from . import layout
from .verified import Verified


def move(dist: Path, release: Verified, *, force: bool = False) -> list[Finding]:
    """Point it at a release that is in `dist`, or warn that it stays."""
    link, name = dist / "latest", layout.release_name(release.version)
    fix = "Give `publish --latest` to move it whatever it names, or make the link yourself with `ln -sfn`."
    if force or not (reason := _objection(link, release)):
        try:
            files.point(link, name)
            return []
        except OSError as error:  # the release is there, and can never be published again
            reason, fix = error.strerror, f"Mend that, then run `ln -sfn {name} latest` in {dist}."
    message = f"{name} is published, but {link} was not moved: {reason}."
    return [Finding(Stage.ARTIFACT, message, fix, Severity.WARNING, field="latest", file=str(link))]


def _objection(link: Path, release: Verified) -> str | None:
    if not (link.is_symlink() and link.is_dir()):
        return None
    version = link.resolve().name.removeprefix("omnia-guest-")
    if _order(release.version) < _order(version):
        return f"it names {version}, which is a later version"
    if release.missing and _was_production(link):
        return f"it names {version}, which is of production grade, and this release is not"
    return None


def _was_production(folder: Path) -> bool:
    """By its report. Whoever publishes a development build seldom trusts the keys that could verify it."""
    with suppress(OSError):
        return b": production grade</title>" in (folder / layout.REPORT).read_bytes()
    return False


def _order(version: str) -> list[tuple[int, int, str]]:
    """1.0.0-rc.1 is before 1.0.0, and that before 1.0.10. Build metadata and our random suffix are cut."""
    plain = re.sub(r"^v(?=\d)|\+.*?(?=-dev\.|$)|(?<=-dev\.\d{14})\.[0-9a-f]{4}$", "", version.lower())
    words = re.findall(r"\d+|[a-z]+", plain)
    return [*((2, int(each), "") if each.isdecimal() else (0, 0, each) for each in words), (1, 0, "")]
