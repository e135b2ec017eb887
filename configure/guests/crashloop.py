"""Notice a crash-looping control-plane pod while it loops, and quote its own log."""

import asyncio
from collections.abc import Coroutine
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


async def unless_crashing(guest: Guest, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, but stop as soon as a control-plane pod of this guest is seen to loop."""
    task, watch = asyncio.create_task(work), CrashWatch(guest, Stage.CONFIGURATION)
    try:
        while not (await asyncio.wait([task], timeout=max(2, guest.pace.poll)))[0]:
            if crashes := await watch.look():
                raise Failure(*crashes)
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
