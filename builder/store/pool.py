"""The package pool: downloaded inputs, each under its SHA-256 and checked before every use."""

import os
from collections.abc import Callable
from pathlib import Path

from ...core import files, paths
from ...core.findings import Failure, Finding, Stage


def folder() -> Path:
    return paths.cache_dir() / "pool"


def find(sha256: str) -> Path | None:
    """The file with this digest. One that has gone bad counts as missing."""
    path = folder() / sha256
    if not path.is_file() or files.sha256(path) != sha256:
        return None
    os.utime(path)  # pruning goes by last use
    return path


def obtain(name: str, sha256: str, download: Callable[[Path], object], *, offline: bool = False) -> Path:
    """The file with this digest, from the pool or else from `download`, which writes to the given path."""
    if found := find(sha256):
        return found
    if offline:
        fix = "Run `omnia-release pool import` with a pool exported for this lock, or build online."
        message = f"{name} is missing from the package pool, or damaged, and the build is offline."
        raise Failure(Finding(Stage.ARTIFACT, message, fix, field=name, expected=sha256))
    with files.scratch(folder()) as work:
        download(work / "file")
        if (actual := files.sha256(work / "file")) != sha256:
            message = f"{name} does not have the digest that it is pinned to."
            fix = "Check where it comes from. Change the pin only if you know why the file changed."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, field=name, expected=sha256, found=actual))
        return _store(work / "file", sha256)


def adopt(path: Path) -> Path:
    """Move a file from a scratch folder of the pool to its place."""
    return _store(path, files.sha256(path))


def _store(path: Path, sha256: str) -> Path:
    path.chmod(0o444)
    return path.replace(folder() / sha256)
