"""The one way to wait: poll, with a deadline."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        return self.left == 0


def until(probe: Callable[[], T | None], *, timeout: float, interval: float = 0.5) -> T | None:
    """The probe's first true value, or None once the time is up. It is always tried at least once."""
    deadline = Deadline(timeout)
    while not (value := probe()):
        if deadline.passed:
            return None
        time.sleep(min(interval, deadline.left))
    return value


async def until_async(
    probe: Callable[[], Awaitable[T | None]],
    *,
    timeout: float,
    interval: float | Callable[[], float] = 0.5,
    eager: bool = False,
) -> T | None:
    """With `eager`, a probe that costs little is tried again sooner, for at most a fifth of the time."""
    import asyncio  # slow to import, and most commands never need it

    deadline, began = Deadline(timeout), time.monotonic()
    while not (value := await probe()):
        if deadline.passed:
            return None
        soon = max(1, 4 * (time.monotonic() - began)) if eager else deadline.left
        await asyncio.sleep(min(interval() if callable(interval) else interval, soon, deadline.left))
        began = time.monotonic()
    return value
