"""Where the tools keep what outlives one run."""

import errno
import os
from pathlib import Path


def _user_dir(override: str, xdg: str, default: str) -> Path:
    if chosen := os.environ.get(override):
        return Path(chosen).absolute()
    return Path(os.environ.get(xdg) or Path.home() / default) / "omnia-guest"


def real(path: Path) -> Path:
    """As `Path.resolve`, but a loop of links is an OSError that names the path, on every Python."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise
    return path.resolve()


def cache_dir() -> Path:
    """Downloads and build stages: all of it can be made again."""
    return _user_dir("OMNIA_GUEST_CACHE", "XDG_CACHE_HOME", ".cache")


def state_dir() -> Path:
    return _user_dir("OMNIA_GUEST_STATE", "XDG_STATE_HOME", ".local/state")
