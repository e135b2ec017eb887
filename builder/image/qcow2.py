"""Write a compressed qcow2 on every core, in order.

`qemu-img convert -c` either uses one core or, with `-W`, gives other bytes each time. The layout here
is the header, the compressed clusters packed end to end, then the tables.
"""

import errno
import os
import struct
import zlib
from array import array
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

BITS = 16
CLUSTER = 1 << BITS
_PER_TABLE = CLUSTER // 8
_PER_REFCOUNT_BLOCK = CLUSTER // 2
_ONLY_USER, _COMPRESSED = 1 << 63, 1 << 62
_SECTORS_SHIFT = 62 - (BITS - 8)
_BATCH = 32
_LEVEL = 6
_WINDOW_BITS = -12  # what QEMU inflates with
_ZEROS = bytes(CLUSTER)


def write(raw: Path, to: Path) -> None:
    size = raw.stat().st_size
    entries = array("Q", bytes(-(-size // CLUSTER) * 8))  # 128 KiB for each GiB of disk
    users = array("H", [1])  # of each cluster of the file
    with raw.open("rb") as source, to.open("wb") as file:
        file.seek(CLUSTER)
        for number, data in _compressed(source.fileno(), size):
            entries[number] = _append(file, data, users)
        file.write(_header(size, *_write_tables(file, entries, size, users)))


def _append(file: BinaryIO, data: bytes, users: "array[int]") -> int:
    """Store one cluster, and return its entry in the second-level table."""
    if len(data) == CLUSTER:
        return _ONLY_USER | _append_whole(file, data, users)
    first, last = file.tell(), file.tell() + len(data) - 1
    file.write(data)
    _use(users, range(first >> BITS, (last >> BITS) + 1))
    return _COMPRESSED | (last // 512 - first // 512) << _SECTORS_SHIFT | first


def _append_whole(file: BinaryIO, data: bytes, users: "array[int]") -> int:
    file.write(bytes(-file.tell() % CLUSTER))
    start = file.tell()
    file.write(data + bytes(-len(data) % CLUSTER))
    _use(users, range(start >> BITS, file.tell() >> BITS))
    return start


def _use(users: "array[int]", clusters: range) -> None:
    users.extend([0] * (clusters.stop - len(users)))
    for number in clusters:
        users[number] += 1


def _write_tables(file: BinaryIO, entries: "array[int]", size: int, users: "array[int]") -> tuple[int, ...]:
    first_level = []
    for start in range(0, -(-size // CLUSTER), _PER_TABLE):
        table = entries[start : start + _PER_TABLE].tolist()
        first_level.append(_ONLY_USER | _append_whole(file, _pack("Q", table), users) if any(table) else 0)
    first_level_at = _append_whole(file, _pack("Q", first_level), users)

    # The reference counts come last, and count their own clusters too.
    used = file.tell() >> BITS
    blocks = (used + 1) // (_PER_REFCOUNT_BLOCK - 1) + 1
    counts = users.tolist() + [1] * (blocks + 1)
    counts += [0] * (blocks * _PER_REFCOUNT_BLOCK - len(counts))
    blocks_at = _append_whole(file, _pack("H", counts), users)
    counts_at = _append_whole(file, _pack("Q", [blocks_at + n * CLUSTER for n in range(blocks)]), users)
    file.seek(0)
    return len(first_level), first_level_at, counts_at


def _header(size: int, tables: int, first_level_at: int, counts_at: int) -> bytes:
    # Version 3: no backing file, encryption, snapshot or feature bit; 16-bit reference counts.
    head = struct.pack(">4sI12xIQ4xIQQI", b"QFI\xfb", 3, BITS, size, tables, first_level_at, counts_at, 1)
    return head + struct.pack(">36xII", 4, 104)


def _pack(kind: str, values: list[int]) -> bytes:
    return struct.pack(f">{len(values)}{kind}", *values)


def _compressed(source: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Each cluster that is not all zeros. Only a few batches are in memory at a time."""
    cores = len(os.sched_getaffinity(0))
    pending: deque[Future[list[tuple[int, bytes]]]] = deque()
    with ThreadPoolExecutor(cores) as workers:
        for first in range(0, -(-size // CLUSTER), _BATCH):
            pending.append(workers.submit(_compress_batch, source, first))
            if len(pending) > min(4 * cores, 48):
                yield from pending.popleft().result()
        for batch in pending:
            yield from batch.result()


def _compress_batch(source: int, first: int) -> list[tuple[int, bytes]]:
    try:
        if os.lseek(source, first * CLUSTER, os.SEEK_DATA) >= (first + _BATCH) * CLUSTER:
            return []
    except OSError as error:
        if error.errno != errno.ENXIO:  # which means that only a hole is left
            raise
        return []
    done = []
    for number in range(first, first + _BATCH):
        data = os.pread(source, CLUSTER, number * CLUSTER).ljust(CLUSTER, b"\0")
        if data != _ZEROS:
            packed = zlib.compress(data, _LEVEL, _WINDOW_BITS)
            done.append((number, packed if len(packed) < CLUSTER else data))
    return done
