"""Unpack a tar archive as the caller's own files."""

from pathlib import Path

from . import process
from .findings import Stage


def unpack(archive: Path, folder: Path, *, stage: Stage, fix: str) -> None:
    """skopeo cannot be left to do it: unless it runs as root, 1.18 fails on entries that root owns."""
    folder.mkdir()
    argv: process.Argv = ["tar", "--extract", "--no-same-owner", "--file", archive.absolute()]
    process.run(argv, stage=stage, timeout=1800, cwd=folder, fix=fix)
