"""Timed, nested steps and single events. Library code emits them; the command line decides who listens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .secrets import redact


@dataclass(frozen=True)
class Event:
    kind: str  # "start", "done" and "failed" for steps; "note"; or a caller's own
    message: str
    path: tuple[str, ...]  # the enclosing steps, outermost first
    time: float
    seconds: float | None = None
    fields: dict[str, Any] = field(default_factory=dict)


Listener = Callable[[Event], None]
_listeners: list[Listener] = []
_path: ContextVar[tuple[str, ...]] = ContextVar("steps", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(kind: str, message: str, *, seconds: float | None = None, **fields: Any) -> None:
    event = Event(kind, redact(message), _path.get(), time.time(), seconds, fields)
    for listener in list(_listeners):
        listener(event)


def note(message: str, **fields: Any) -> None:
    emit("note", message, **fields)


@contextmanager
def step(name: str, **fields: Any) -> Iterator[None]:
    """Time a piece of work. Steps nest, also across `await`; a new thread needs `copy_context().run`."""
    emit("start", name, **fields)
    token = _path.set((*_path.get(), name))
    started, outcome = time.monotonic(), "failed"
    try:
        yield
        outcome = "done"
    finally:
        _path.reset(token)
        emit(outcome, name, seconds=time.monotonic() - started, **fields)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else "{} min {} s".format(*divmod(round(seconds), 60))
