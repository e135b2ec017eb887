"""One folder for the logs of this run, made when first needed. A failed command prints its path."""

import os
import re
import shutil
import time
from pathlib import Path

from . import files, paths

KEPT_RUNS = 30
_RUN_NAME = re.compile(r"\d{8}-\d{6}-\d+")
_parent: Path | None = None
_folder: Path | None = None


def keep_under(parent: Path | None) -> None:
    """Start a new log folder below `parent`, or in the default place."""
    global _parent, _folder
    _parent, _folder = parent and parent.absolute(), None


def folder() -> Path:
    global _folder
    if _folder is None:
        parent = _parent or paths.state_dir() / "logs"
        made = parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        if not _parent:
            files.make_private_folder(paths.state_dir())
        files.make_private_folder(made)
        _folder = made
        _prune(parent)
    return _folder


def folder_if_used() -> Path | None:
    return _folder


def _prune(parent: Path) -> None:
    runs = sorted(path for path in parent.iterdir() if _RUN_NAME.fullmatch(path.name))
    for old in runs[:-KEPT_RUNS]:
        if not Path("/proc", old.name.rpartition("-")[2]).exists():
            shutil.rmtree(old, ignore_errors=True)
