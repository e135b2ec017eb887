"""Folders as data: list them, hash them, and fix their times."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...core import files

_LARGE = 1 << 20


def walk(root: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything below `root` in a fixed order, parents first, without following links."""
    with os.scandir(f"{root}/{prefix}") as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        status = entry.stat(follow_symlinks=False)
        yield prefix + entry.name, status
        if stat.S_ISDIR(status.st_mode):
            yield from walk(root, f"{prefix}{entry.name}/")


def describe(root: Path) -> dict[str, tuple[str, int, int, int, int]]:
    """For each path: its digest or link target, mode, owner, group and modification time."""
    entries = dict(walk(root))
    with ThreadPoolExecutor(os.cpu_count()) as workers:
        # Small files stay in this thread: handing them over costs more than hashing them.
        large = {n: workers.submit(files.sha256, root / n) for n, s in entries.items() if s.st_size > _LARGE}

        def content(name: str, status: os.stat_result) -> str:
            if stat.S_ISLNK(status.st_mode):
                return str((root / name).readlink())
            if not stat.S_ISREG(status.st_mode):
                return ""
            if name in large:
                return large[name].result()
            return hashlib.sha256((root / name).read_bytes()).hexdigest()

        return {
            name: (content(name, s), s.st_mode, s.st_uid, s.st_gid, int(s.st_mtime))
            for name, s in sorted(entries.items(), key=lambda item: item[0] in large)
        }


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def size(root: Path) -> int:
    return sum(status.st_blocks * 512 for _, status in walk(root))


def clamp_times(root: Path, epoch: int) -> None:
    """Pull later times back to the epoch. Earlier ones stay, because compiled Python refers to them."""
    for name, status in [("", root.stat()), *walk(root)]:
        os.utime(f"{root}/{name}", (epoch, min(int(status.st_mtime), epoch)), follow_symlinks=False)
