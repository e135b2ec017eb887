"""What the programs share."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LOCK_SECONDS = 1800


class Refused(Exception):
    """The task fails with this message."""


def serve(work: Callable[[dict[str, Any]], dict[str, Any]], request: dict[str, Any]) -> None:
    os.environ["PATH"] += ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin"
    os.environ["LC_ALL"] = "C.UTF-8"
    try:
        answer: dict[str, Any] = {"rollout_result": work(request)}
    except (Refused, OSError) as error:
        answer = {"failed": True, "msg": str(error)}
    print(f"\n{json.dumps(answer)}")  # a login script may have printed half a line


def attempt(*argv: str, seconds: float = 120, script: str = "") -> subprocess.CompletedProcess[str]:
    """Run a program. A missing one exits with 127, and a late one with 124."""
    timed = ["timeout", "--kill-after=10", f"{max(seconds, 1):.0f}", *argv]
    ran = subprocess.run(timed, input=script, capture_output=True, text=True, errors="replace")
    if ran.returncode == 124:
        ran.stderr += f"\nIt did not finish in {seconds:.0f} s."
    return ran


def run(*argv: str, seconds: float = 120) -> str:
    ran = attempt(*argv, seconds=seconds)
    if ran.returncode:
        raise Refused(f"{argv[0]} {complaint(ran)}")
    return ran.stdout


def complaint(ran: subprocess.CompletedProcess[str]) -> str:
    return f"exited with {ran.returncode}: {' '.join((ran.stderr or ran.stdout).split())[-400:]}".rstrip(": ")


def tries(seconds: float, interval: float = 1) -> Iterator[None]:
    """Once at least, then until the time is up."""
    end = time.monotonic() + seconds
    yield
    while time.monotonic() < end:
        time.sleep(interval)
        yield


@contextmanager
def alone() -> Iterator[None]:
    """A program outlives a run that is killed. The resumed run's program waits for it here."""
    with Path("/run/omnia-rollout.lock").open("a") as lock:
        for _ in tries(LOCK_SECONDS):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield
            return
    raise Refused(f"An earlier step still holds {lock.name}.")
