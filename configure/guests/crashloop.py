"""Notice while we wait that waiting is in vain: a control-plane pod loops, or a fault has a known cause."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from ...core.wait import Deadline
from ..onguest import pods
from .guest import Guest
from .observed import ControlPlanePod

LOG_LINES = 10
# The controller manager gives a slow API server ten seconds, and exits. That is no fault of its own.
_SYMPTOM = "failed to wait for apiserver being healthy"
T = TypeVar("T")


async def control_plane_pods(guest: Guest, lines: int = LOG_LINES) -> list[ControlPlanePod]:
    return [ControlPlanePod(**pod) for pod in await guest.remote.call(pods.control_plane_pods, lines=lines)]


def last_words(pod: ControlPlanePod) -> str:
    return redact("\n".join(line[:400] for line in pod.lines)) or "(It logged nothing.)"


class CrashWatch:
    def __init__(self, guest: Guest, stage: Stage) -> None:
        self._guest = guest
        self._stage = stage
        self._first: dict[str, ControlPlanePod] = {}
        self._suspects: set[str] = set()
        # A crash from before we looked may be mended already: give the pod time to show that.
        self._benefit_of_doubt = Deadline(2 * guest.pace.crash)

    async def look(self) -> list[Finding]:
        """The pods that were looping at this look and at the last."""
        looping = [pod for pod in await control_plane_pods(self._guest) if self._looping(pod)]
        confirmed = [pod for pod in looping if pod.log in self._suspects]
        self._suspects = {pod.log for pod in looping}
        return [self._finding(pod) for pod in confirmed]

    def _looping(self, pod: ControlPlanePod) -> bool:
        first = self._first.setdefault(pod.name, pod)
        # A container that has yet to log may only be slow to start.
        if pod.running or not pod.lines:
            return False
        if any(_SYMPTOM in line for line in pod.lines):
            return False
        pace = self._guest.pace
        news = pod.log != first.log or self._benefit_of_doubt.passed
        dies_at_once = pod.restarts >= pace.crashes and pod.lived < pace.crash
        return (news and dies_at_once) or pod.restarts - first.restarts > pace.crashes

    def _finding(self, pod: ControlPlanePod) -> Finding:
        return Finding(
            self._stage,
            f"{pod.name} is crash-looping ({pod.restarts} restarts). Its log ends:\n{last_words(pod)}",
            f"Mend the cause that the log names. All of it is in the guest: {pod.log}",
            node=self._guest.hostname,
            field=pod.name,
            expected="running",
            found="crash-looping",
        )


class FaultWatch:
    """Look for a cause once a wait grows long. A fault counts when two looks in a row have met it."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._due = Deadline(guest.pace.doubt)
        self._suspects: set[tuple[str | None, str | None]] = set()

    async def look(self, failed: Sequence[Finding] = ()) -> list[Finding]:
        if not (self._guest.diagnose and self._due.passed):
            return []
        found = await self._guest.diagnose(failed)
        confirmed = [each for each in found if (each.cause, each.node) in self._suspects]
        self._suspects = {(each.cause, each.node) for each in found}
        self._due = Deadline(self._guest.pace.doubt)
        return confirmed


async def unless_crashing(guest: Guest, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, but stop as soon as a control-plane pod of this guest loops, or a fault is in its way."""

    async def keep(watch: CrashWatch | FaultWatch) -> None:
        while True:
            await asyncio.sleep(max(2, guest.pace.poll))
            if found := await watch.look():
                raise Failure(*found)

    task = asyncio.create_task(work)
    watches = [
        asyncio.create_task(keep(w)) for w in (CrashWatch(guest, Stage.CONFIGURATION), FaultWatch(guest))
    ]
    tasks: list[asyncio.Task[Any]] = [task, *watches]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if task not in done:
            done.pop().result()
        return task.result()
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
