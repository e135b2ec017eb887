"""Show steps and their times on standard error: live on a terminal, as plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ...core import events
from ...core.events import duration
from .render import is_fancy, safe

if TYPE_CHECKING:
    from rich.progress import TaskID


@contextmanager
def shown() -> Iterator[None]:
    with _live() if is_fancy(sys.stderr) else events.listening(_plain):
        yield


def timed(seen: Iterable[events.Event]) -> Iterator[str]:
    """The same lines for a log, each with its time."""
    for event in seen:
        if line := event.message if event.kind == "run" else _line(event):
            yield f"{datetime.fromtimestamp(event.time, UTC):%Y-%m-%dT%H:%M:%SZ} {line}\n"


def _line(event: events.Event) -> str | None:
    label = "  " * len(event.path) + safe(event.message)
    if event.kind in ("done", "failed"):
        return f"{label}: {event.kind}, {duration(event.seconds or 0)}"
    return {"start": f"{label} ...", "note": label}.get(event.kind)


def _plain(event: events.Event) -> None:
    if line := _line(event):
        print(line, file=sys.stderr, flush=True)


@contextmanager
def _live() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    running: dict[tuple[str, ...], list[TaskID]] = {}
    guard = threading.Lock()

    def update(event: events.Event) -> None:
        key, line = (*event.path, event.message), _line(event)
        with guard:
            if event.kind == "start":
                # The display runs only during steps, so that prompts and SSH sessions get the terminal.
                display.start()
                running.setdefault(key, []).append(display.add_task(line or ""))
            elif line:
                style = {"failed": "red", "done": "green" if not event.path else None}.get(event.kind)
                display.console.print(line, style=style, markup=False, highlight=False, emoji=False)
            if event.kind in ("done", "failed") and running.get(key):
                display.remove_task(running[key].pop())
                if not display.tasks:
                    display.stop()

    try:
        with events.listening(update):
            yield
    finally:
        if display.tasks:
            display.stop()
