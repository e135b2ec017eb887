"""Run kubeadm one phase at a time, so that each can be tried again."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from ..core import events
from ..core.findings import Failure, Stage
from .crashloop import unless_crashing
from .guest import Guest
from .kube import Unanswered
from .render.kubeadm import CONFIG

ATTEMPTS = 3
_T = TypeVar("_T")
# Some are hidden, and which ones differs by version. A hidden phase runs only by skipping the others.
_JOIN_PHASES = (
    "preflight",
    "control-plane-prepare",
    "check-etcd",
    "kubelet-start",
    "etcd-join",
    "kubelet-wait-bootstrap",
    "control-plane-join",
    "wait-control-plane",
)


async def retried(guest: Guest, action: Callable[[], Awaitable[_T]]) -> _T:
    """Try again after a failed command or request. A crash loop or a lost guest would only fail again."""
    for attempt in range(1, ATTEMPTS):
        try:
            return await action()
        except Failure as failure:
            finding = failure.findings[0]
            failed_command = finding.stage is Stage.CONFIGURATION and finding.field == "command"
            if not (failed_command or isinstance(failure, Unanswered)):
                raise
            events.note(f"{guest.hostname}: trying again after: {finding.message}", node=guest.hostname)
            await asyncio.sleep(guest.pace.poll * 3 * attempt)
    return await action()


async def once(guest: Guest, *words: str) -> None:
    await unless_crashing(guest, guest.remote.run("kubeadm", *words, "--config", CONFIG))


async def phases(guest: Guest, verb: str, *names: str) -> None:
    for name in names:
        await retried(guest, partial(once, guest, verb, "phase", *name.split()))


async def join_only(guest: Guest, *names: str) -> None:
    await once(guest, "join", f"--skip-phases={','.join(p for p in _JOIN_PHASES if p not in names)}")


async def clear_unused(guest: Guest) -> None:
    """Only for a node that never started: a cut-off run may have left a key without its certificate."""
    assert not guest.kubernetes.ever_started
    users = ("admin", "super-admin", "kubelet", "controller-manager", "scheduler")
    await guest.remote.run("rm", "-rf", "/etc/kubernetes/pki", *(f"/etc/kubernetes/{u}.conf" for u in users))
