"""Keep the cache within its size limit, and never take anything from under a running build."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from ...core import events, files, paths
from ...core.findings import Failure, Finding, Stage
from . import cache, pool, tree

_LIMIT_VARIABLE = "OMNIA_GUEST_CACHE_LIMIT"
_REMADE = ("apt", "guestfs", "stages")  # with the package lists, the appliance and the locks
_UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class Item:
    kind: Literal["stage", "download"]
    path: Path
    size: int
    used: float


def parse_size(text: str, field: str) -> int:
    """20G and 20GB are powers of ten, 20GiB of two."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", text.strip().upper())
    if not match:
        message = f"{text!r} is not a size."
        raise Failure(Finding(Stage.INPUT, message, "Write it as 20G or 500M.", field=field))
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])


def default_limit() -> int:
    return parse_size(os.environ.get(_LIMIT_VARIABLE) or "20G", _LIMIT_VARIABLE)


def using() -> AbstractContextManager[None]:
    """Held by whatever reads the cache. Pruning waits for all holders."""
    return files.lock(_guard(), stage=Stage.ARTIFACT, timeout=900, shared=True)


def items() -> list[Item]:
    """In the order of removal: stages before downloads, which Debian may have dropped; then by last use."""
    return sorted(_items(), key=lambda item: (item.kind == "download", item.used))


def prune(limit: int, *, wait: float) -> list[Item]:
    with files.lock(_guard(), stage=Stage.ARTIFACT, timeout=wait):
        return _remove(limit, before=float("inf"))


def after_build(limit: int, started: float) -> None:
    """Spares what the build used. While another build runs, pruning is left to the last one to end."""
    if sum(item.size for item in _items()) <= limit:
        return
    with ExitStack() as held:
        try:
            held.enter_context(files.lock(_guard(), stage=Stage.ARTIFACT, timeout=0))
        except Failure:
            return
        if removed := _remove(limit, before=started):
            events.note(f"Removed {sum(item.size for item in removed) / 1e6:,.0f} MB from the cache")


def _remove(limit: int, *, before: float) -> list[Item]:
    for folder in (paths.cache_dir(), cache.folder(), pool.folder()):
        with files.scratch(folder):  # which sweeps what killed runs left
            pass
    found, removed = items(), []
    excess = sum(item.size for item in found) - limit
    for item in found:
        if (excess > 0 or limit == 0) and item.used < before:
            (cache.discard if item.kind == "stage" else Path.unlink)(item.path)
            excess -= item.size
            removed.append(item)
    if limit == 0 and before == float("inf"):
        for name in _REMADE:
            if (paths.cache_dir() / name).exists():
                cache.discard(paths.cache_dir() / name)
    return removed


def _items() -> Iterator[Item]:
    for home in cache.folder().glob("[!.]*-*"):
        with suppress(FileNotFoundError):  # another run has just found it damaged
            receipt = cache.receipt_of(home)
            yield Item("stage", home, receipt.size if receipt else tree.size(home), home.stat().st_mtime)
    for path in pool.folder().glob("[!.]*"):
        with suppress(FileNotFoundError):
            yield Item("download", path, path.stat().st_size, path.stat().st_mtime)


def _guard() -> Path:
    return paths.cache_dir() / "in-use.lock"
