"""Look again and again, until readiness has held for `--settle` seconds or the wait for it is over."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Generic, TypeVar

from ...core import events, wait
from ..guests.report import Check
from ..guests.run import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Look(Generic[T]):
    seen: T
    checks: list[Check]
    last: bool  # whether a failure now ends the wait

    @property
    def failing(self) -> set[str]:
        return {check.name for check in self.checks if not check.passed}


class Settling:
    def __init__(self, run: Run, patience: float) -> None:
        self._run, self._probe_seconds = run, 0.0
        self._told: set[str] = set()
        self.deadline = wait.Deadline(patience)  # for readiness to begin: settling may outlast it
        self.steady: wait.Deadline | None = None

    def probe_seconds(self, last: bool) -> float | None:
        """More for each try of the traffic, as one that comes before DNS is up hangs for all of its time."""
        if last or self.steady:
            return None
        self._probe_seconds = min(self._probe_seconds + 2, self._run.pace.probe)
        return self._probe_seconds

    async def until_over(self, look: Callable[[], Awaitable[Look[T]]]) -> Look[T]:
        """The look that ended the settling time, or the wait."""
        seconds = self._run.options.settle

        async def once() -> Look[T] | None:
            held = seconds == 0 or (self.steady is not None and self.steady.passed)
            found = await look()
            if found.last if found.failing else held:
                return found
            self.steady = None if found.failing else self.steady or wait.Deadline(seconds)
            if found.failing - self._told:
                self._told |= found.failing
                events.note(f"waiting for: {', '.join(sorted(found.failing))}")
            return None

        def pause() -> float:
            """The last look begins as the settling time ends."""
            return self.steady.left if self.steady else self._run.pace.poll * 2

        ended = await wait.until_async(once, timeout=inf, interval=pause, eager=True)
        assert ended
        if ended.failing or not seconds:
            return ended
        settled = Check("settled", None, f"ready at every look for {seconds:g} s")
        return replace(ended, checks=[*ended.checks, settled])
