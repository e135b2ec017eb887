"""A snapshot on the administrator's machine: etcd's own file, and the cluster's keys beside it."""

import hashlib
import mmap
from datetime import datetime
from pathlib import Path
from typing import Literal

from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage

_HASH_BYTES = 32
_PAGE = 512


class Keys(Model):
    """What a restore needs when no node is left. Secrets in the snapshot are unreadable without it."""

    format: Literal[1] = 1
    taken: datetime
    kubernetes_version: str
    settings: dict[str, str]  # those that cannot change in a cluster
    files: dict[str, str]  # by path in the guest


def keys_beside(snapshot: Path) -> Path:
    return snapshot.with_name(f"{snapshot.name}.keys.json")


def is_whole(path: Path) -> bool:
    """etcd ends a snapshot with the SHA-256 of all before it."""
    size = path.stat().st_size
    if size <= _HASH_BYTES or size % _PAGE != _HASH_BYTES:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        with memoryview(data) as view:
            digest = hashlib.sha256(view[:-_HASH_BYTES]).digest()
        return digest == data[-_HASH_BYTES:]


def require_whole(path: Path) -> None:
    if not (path.stat() and path.is_file() and is_whole(path)):
        message = f"{path} is not a whole etcd snapshot: its checksum does not hold."
        raise Failure(
            Finding(Stage.INPUT, message, "Use another copy, or an earlier snapshot.", file=str(path))
        )


def is_of(path: Path, ca_certificate: str) -> bool:
    """Every namespace holds its cluster's CA certificate, in clear, so the data itself says whose it is."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(ca_certificate.strip()) and data.find(ca_certificate.strip().encode()) >= 0
