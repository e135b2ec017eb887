"""The base stage: every locked Debian package, installed in a folder."""

from pathlib import Path

from . import debian, elements, ownership
from .lock import Lock
from .settings import BuildSettings


def install(lock: Lock, element: elements.Source, settings: BuildSettings, work: Path, out: Path) -> None:
    for package, path in zip(lock.debian, debian.fetch(lock.debian, settings), strict=True):
        folder = work / "inputs/debs" / ("essential" if package.essential else "other")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{package.name}.deb").symlink_to(path)
    elements.run([element], [element.name], work, lock.epoch, {}, out / ownership.ARCHIVE).rename(
        out / "tree"
    )
