"""Unpack an image archive as the caller's own files."""

from pathlib import Path

from . import process
from .findings import Failure, Finding, Stage


def unpack(archive: Path, folder: Path, *, stage: Stage, fix: str, field: str | None = None) -> None:
    """skopeo cannot be left to do it: unless it runs as root, 1.18 fails on entries that root owns."""
    folder.mkdir()
    argv: process.Argv = ["tar", "--extract", "--no-same-owner", "--file", archive.absolute()]
    if (ran := process.run(argv, stage=stage, timeout=1800, cwd=folder, check=False)).returncode:
        reason = ran.stderr.partition("\n")[0].removeprefix("tar: ")
        raise Failure(Finding(stage, f"Cannot read the image archive {archive}: {reason}.", fix, field=field))
