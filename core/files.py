"""Files that appear whole or not at all, digests, and locks."""

import errno
import fcntl
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import namespaces, process, wait
from .findings import Failure, Finding, Stage

_PARTIAL = ".partial-"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, data: str | bytes, *, mode: int = 0o644) -> None:
    """Write, flush to the disk, then rename: a reader or a crash sees the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{secrets.token_hex(6)}")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):  # on a read-only file system this fails too, and would hide the real name
            partial.unlink()
    sync(path.parent)


def write_json(path: Path, value: object, *, mode: int = 0o644) -> None:
    write(path, json.dumps(value, indent=2) + "\n", mode=mode)


def sync(path: Path) -> None:
    with _opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def point(link: Path, target: str) -> None:
    """Make or move a symbolic link in one step."""
    partial = link.with_name(f"{_PARTIAL}{secrets.token_hex(6)}")
    partial.symlink_to(target)
    try:
        partial.replace(link)
    finally:
        partial.unlink(missing_ok=True)
    sync(link.parent)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """An empty folder in `parent` that goes away with the block. Those of killed runs are swept first."""
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent)
    folder, holder = _claim(parent)
    try:
        yield folder
    finally:
        _remove(folder)
        os.close(holder)


@contextmanager
def staged(final: Path) -> Iterator[Path]:
    """Fill a folder that becomes `final` if the block succeeds. `final` must be missing or empty."""
    with scratch(final.parent) as folder:
        yield folder
        folder.chmod(0o755)
        folder.rename(final)
    sync(final.parent)


@contextmanager
def lock(path: Path, *, stage: Stage, timeout: float, shared: bool = False) -> Iterator[None]:
    """Hold a lock file. The kernel frees it when its holder dies, so it is never stale."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opened(path, os.O_RDONLY | os.O_CREAT) as descriptor:
        if not wait.until(lambda: _try_lock(descriptor, shared), timeout=timeout, interval=0.1):
            message = f"Another run holds the lock {path}."
            raise Failure(Finding(stage, message, "Wait for it to end, then run again.", field="lock"))
        yield


def _claim(parent: Path) -> tuple[Path, int]:
    """A new folder and the descriptor that locks it. Another run's sweep may take it first."""
    for _ in range(100):
        folder = parent / f"{_PARTIAL}{secrets.token_hex(6)}"
        try:
            folder.mkdir()
        except OSError as error:  # the hidden name means nothing to a user
            raise OSError(error.errno, error.strerror, str(parent)) from error
        with suppress(FileNotFoundError):
            holder = os.open(folder, os.O_RDONLY)
            if _try_lock(holder) and folder.exists():
                return folder, holder
            os.close(holder)
    raise OSError(errno.EBUSY, "new folders there keep being removed", str(parent))


def _try_lock(descriptor: int, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PARTIAL}*"):
        try:
            with _opened(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as descriptor:
                if _try_lock(descriptor):
                    _remove(folder)
        except OSError:
            continue  # a file, or its owner has just finished with it


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.geteuid() and os.path.lexists(folder):  # an unfinished build has files of subordinate users
        with suppress(Failure):
            argv = [*namespaces.as_root(), "rm", "-rf", "--", os.fspath(folder)]
            process.run(argv, stage=Stage.INTERNAL, timeout=600)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
