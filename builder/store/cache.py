"""The stage cache. A stage's key is the hash of its inputs, and its result is checked before use."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ...core import events, files, paths
from ...core.documents import Model
from ...core.findings import Stage
from . import tree

RECEIPT = "stage.json"
_WAIT_SECONDS = 3600


class Receipt(Model):
    format: Literal[1] = 1
    digest: str  # of every path, with its content, mode, owner and time
    size: int
    files: dict[str, str]  # the SHA-256 of each file at the top


@dataclass(frozen=True)
class Entry:
    path: Path
    files: dict[str, str]


@dataclass(frozen=True)
class Stages:
    folder: Path

    def get(self, name: str, key: str, make: Callable[[Path], object]) -> Entry:
        """The result for this key. If there is none, `make` fills an empty folder with it."""
        home = self.folder / f"{name}-{key[:32]}"
        with files.lock(lock_of(home), stage=Stage.ARTIFACT, timeout=_WAIT_SECONDS):
            receipt = self._checked(home) or self._make(home, make)
            os.utime(home)  # pruning goes by last use
        return Entry(home / "result", receipt.files)

    def _checked(self, home: Path) -> Receipt | None:
        if not home.exists():
            return None
        receipt = receipt_of(home)
        if receipt and (home / "result").is_dir() and _survey(home / "result", receipt.size) == receipt:
            events.note(f"{home.name.rpartition('-')[0]}: cached", cached=home.name)
            return receipt
        events.note(f"{home} has changed since it was made, so it is made again")
        discard(home)
        return None

    def _make(self, home: Path, make: Callable[[Path], object]) -> Receipt:
        with files.scratch(self.folder) as work:
            result = work / "entry" / "result"
            result.mkdir(parents=True)
            make(result)
            receipt = _survey(result, tree.size(result))
            (result.parent / RECEIPT).write_text(receipt.model_dump_json())
            result.parent.rename(home)
        return receipt


def folder() -> Path:
    return paths.cache_dir() / "stages"


def lock_of(home: Path) -> Path:
    return home.parent / "locks" / home.name


def receipt_of(home: Path) -> Receipt | None:
    try:
        return Receipt.model_validate_json((home / RECEIPT).read_bytes())
    except (OSError, ValidationError):
        return None


def discard(home: Path) -> None:
    """Remove an entry in one step, so that no run finds half of it."""
    with files.scratch(home.parent) as trash:
        home.rename(trash / "entry")


def _survey(result: Path, size: int) -> Receipt:
    # Owners count from the caller's ids, as in a build: another user's entry never passes for the caller's.
    user, group = os.geteuid(), os.getegid()
    described = {
        name: (content, mode, uid ^ user, gid ^ group, time)
        for name, (content, mode, uid, gid, time) in tree.describe(result).items()
    }
    top = {path.name: described[path.name][0] for path in result.iterdir() if path.is_file()}
    return Receipt(digest=tree.digest(described), size=size, files=top)
