"""Run one of the site's shell commands, and end it when its time is up."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from .common import Refused, alone, attempt, complaint


def work(request: dict[str, Any]) -> dict[str, Any]:
    with alone() if request.get("alone") else nullcontext():
        # Through standard input, so that a password in it stays off the command line.
        words = ["sh", "-s", "--", *request.get("nodes", [])]
        ran = attempt(*words, script=request["command"], seconds=request["seconds"])
    if ran.returncode:
        raise Refused(f"It {complaint(ran)}")
    return {}
