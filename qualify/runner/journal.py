"""Carry the workers' steps and notes out of the lab, to whoever listens to the runner."""

import json
import os
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from pathlib import Path

from ...core import events


def writer(path: Path) -> events.Listener:
    def append(event: events.Event) -> None:
        line = {"worker": os.getpid(), "kind": event.kind, "message": event.message, "fields": event.fields}
        with path.open("ab", buffering=0) as file:  # one write, so that workers' lines do not mix
            file.write(json.dumps(line).encode() + b"\n")

    return append


class Relay:
    """Repeats a journal as events of this process. Each worker's steps nest in a context of their own."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._workers: dict[int, tuple[Context, list[AbstractContextManager[None]]]] = {}

    def catch_up(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]  # the last is empty, or still being written
        for line in lines:
            self._offset += len(line) + 1
            self._repeat(**json.loads(line))

    def close(self, outcome: str = "failed") -> None:
        """Steps still open belong to a worker that died, unless the caller knows better."""
        self.catch_up()
        for worker, (_, steps) in self._workers.items():
            while steps:
                self._repeat(worker, outcome, "", {})

    def _repeat(self, worker: int, kind: str, message: str, fields: dict[str, str]) -> None:
        context, steps = self._workers.setdefault(worker, (copy_context(), []))
        if kind == "start":
            steps.append(events.step(message, **fields))
            context.run(steps[-1].__enter__)
        elif kind == "done":
            context.run(steps.pop().__exit__, None, None, None)
        elif kind == "failed":
            context.run(steps.pop().__exit__, ChildProcessError, ChildProcessError(), None)
        else:
            context.run(events.emit, kind, message, seconds=None, **fields)
