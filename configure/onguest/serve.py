"""Answer requests, one JSON object a line, until the controller leaves or falls silent."""

import fcntl
import json
import os
import select
import threading
import time
from types import FunctionType
from typing import Any

from . import (
    capture,
    condition,
    hardening,
    hardware,
    host,
    journal,
    kube,
    maintain,
    network,
    pods,
    settings,
    system,
    undo,
)

LOCK = "/run/omnia-guest.lock"
_output = threading.Lock()
_held: list[int] = []


def lock(holder: str, seconds: float) -> str | None:
    """Take the node's lock and return None, or return who has it.

    A live holder touches the file at each beat. One that was cut off does not, and lets go
    when its lease ends, so that one is worth waiting for.
    """
    descriptor = os.open(LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    beats = set()

    def taken() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            beats.add(os.fstat(descriptor).st_mtime_ns)
            return False
        return True

    system.until(lambda: taken() or len(beats) > 2, seconds)
    if not taken():
        os.close(descriptor)
        return system.read(LOCK) or "another run"
    os.ftruncate(descriptor, 0)
    os.write(descriptor, holder.encode())
    _held.append(descriptor)
    return None


def beat() -> float:
    for descriptor in _held:
        os.utime(descriptor)
    return time.time()


# Every public function, so that each call that the controller can write has an answer.
_SCOPES = [
    *map(vars, (capture, condition, hardening, hardware, host, journal, kube, maintain, network, pods)),
    *map(vars, (settings, system, undo)),
    globals(),
]
CALLS = {k: v for scope in _SCOPES for k, v in scope.items() if isinstance(v, FunctionType) and k[0] != "_"}


def _send(message: dict[str, Any]) -> None:
    data = json.dumps(message).encode() + b"\n"
    with _output:
        try:
            while data:
                data = data[os.write(1, data) :]
        except OSError:
            pass  # The controller is gone, which the main loop is about to see.


def _answer(line: bytes) -> None:
    request = json.loads(line)
    try:
        _send({"id": request["id"], "result": CALLS[request["call"]](**request["arguments"])})
    except Exception as error:
        _send({"id": request["id"], "error": f"{type(error).__name__}: {error}"})


def main(lease: float) -> None:
    os.umask(0o022)  # a hardened login's would close folders that pods read
    os.write(1, b"\nomnia-guest: serving\n")
    pending = b""
    while select.select([0], [], [], lease)[0] and (data := os.read(0, 1 << 16)):
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            threading.Thread(target=_answer, args=(line,), daemon=True).start()
    system.end_children(grace=3)
    os._exit(0)
