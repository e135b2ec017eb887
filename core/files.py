"""Files that appear whole or not at all, digests, and locks."""

import errno
import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from . import paths, process, wait
from .findings import Failure, Finding, Stage
from .process import namespaces

_PARTIAL = ".partial-"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_partial(name: str) -> bool:
    """Whether this is the hidden name of a file that is being written, or was when its run was killed."""
    return bool(re.fullmatch(rf"{re.escape(_PARTIAL)}[0-9a-f]{{12}}", PurePath(name).name))


def is_macos_metadata(name: str) -> bool:
    """Whether macOS added this relative path, on showing, copying or packing a folder."""
    return any(part in (".DS_Store", "__MACOSX") or part.startswith("._") for part in PurePath(name).parts)


def make_folder(path: Path, mode: int | None = None) -> None:
    """Make it and its parents. New ones get `mode` whatever the umask, and are never writable by all."""
    if paths.real(path).is_dir():
        return
    with suppress(RuntimeError):  # an account with no home has no state folder
        if path.absolute() == paths.state_dir():
            make_private_folder(path)
            return
    make_folder(path.parent, mode)
    path.mkdir(mode or 0o775, exist_ok=True)
    if mode:
        _set_mode(path, mode)


def make_private_folder(path: Path) -> None:
    """A folder for state. One that exists keeps the mode that its owner chose, unless all may write to it."""
    if not paths.real(path).is_dir():
        make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
    if (mode := path.stat().st_mode) & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        _set_mode(path, mode & 0o700)


def make_public(folder: Path) -> None:
    """Let all read what is below `folder`, and only its owner change it."""
    for path in folder.rglob("*"):
        _set_mode(path, 0o755 if path.is_dir() else 0o644)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # another's folder, or a file system without modes
        path.chmod(mode)


def write(path: Path, data: str | bytes, *, mode: int = 0o644) -> None:
    """Write, flush to the disk, then rename: a reader or a crash sees the old file or the new one."""
    make_folder(path.parent)
    _sweep_files(path.parent)
    partial = path.with_name(f"{_PARTIAL}{secrets.token_hex(6)}")
    try:
        with _filled(partial, data.encode() if isinstance(data, str) else data, mode):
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
    make_folder(parent)
    _sweep(parent)
    _sweep_files(parent)
    folder, holder = _claim(parent)
    try:
        yield folder
    finally:
        _remove(folder)
        os.close(holder)


def require_empty(out: Path, *, follow_link: bool = True) -> None:
    if (out.is_symlink() and not follow_link) or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        fix = "Choose a new folder, or remove that one."
        raise Failure(Finding(Stage.INPUT, f"{out} exists, and is not an empty folder.", fix, field="--out"))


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
    """Lock a file or a folder. The kernel frees it when its holder dies, so it is never stale."""
    make_folder(path.parent)
    with _opened(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT)) as descriptor:
        if not wait.until(lambda: _try_lock(descriptor, shared), timeout=timeout, interval=0.1):
            message = f"Another run holds the lock {path}."
            raise Failure(Finding(stage, message, "Wait for it to end, then run again.", field="lock"))
        yield


def _claim(parent: Path) -> tuple[Path, int]:
    """A new folder and the descriptor that locks it. Another run's sweep may take it first."""
    for _ in range(100):
        folder = parent / f"{_PARTIAL}{secrets.token_hex(6)}"
        try:
            folder.mkdir(0o775)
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


def _sweep_files(parent: Path) -> None:
    """Remove what killed calls of `write` and `point` left."""
    for path in parent.glob(f"{_PARTIAL}*"):
        with suppress(OSError):  # its owner has just finished with it, or it is not ours to remove
            status = path.lstat()
            if not is_partial(path.name) or stat.S_ISDIR(status.st_mode):
                continue
            if stat.S_ISREG(status.st_mode) and status.st_size:
                with _opened(path, os.O_RDWR | os.O_NOFOLLOW) as descriptor:
                    if _try_lock(descriptor):
                        path.unlink()
            elif time.time() - status.st_mtime > 60:  # a link has no lock, and an empty file none yet
                path.unlink()


@contextmanager
def _filled(partial: Path, data: bytes, mode: int) -> Iterator[None]:
    """A new file, locked against sweeps. On Linux it has no name until it is whole, so a kill leaves none."""

    def fill(flags: int, path: Path) -> int:
        descriptor = held.enter_context(_opened(path, os.O_WRONLY | flags, mode))
        with suppress(OSError):  # where nothing can be locked, nothing is swept
            _try_lock(descriptor)
        os.fchmod(descriptor, mode)
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(data)
        os.fsync(descriptor)
        return descriptor

    with ExitStack() as held:
        try:
            unnamed = fill(os.O_TMPFILE, partial.parent)
            os.link(f"/proc/self/fd/{unnamed}", partial, src_dir_fd=unnamed)  # so that Python calls linkat
        except (OSError, AttributeError):  # NFS, FAT and macOS have no such files
            held.close()
            fill(os.O_CREAT | os.O_EXCL, partial)
        yield


@contextmanager
def _opened(path: Path, flags: int, mode: int = 0o644) -> Iterator[int]:
    descriptor = os.open(path, flags, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def unpack_image(archive: Path, folder: Path, *, stage: Stage, fix: str, field: str | None = None) -> None:
    """skopeo cannot be left to do it: unless it runs as root, 1.18 fails on entries that root owns."""
    folder.mkdir()
    argv: process.Argv = ["tar", "--extract", "--no-same-owner", "--file", archive.absolute()]
    if (ran := process.run(argv, stage=stage, timeout=1800, cwd=folder, check=False)).returncode:
        reason = ran.stderr.partition("\n")[0].removeprefix("tar: ")
        raise Failure(Finding(stage, f"Cannot read the image archive {archive}: {reason}.", fix, field=field))
