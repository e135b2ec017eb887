"""Carry out one edit on one node: whole and proved, or undone."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace

from ...core import wait
from ...core.findings import Failure, Finding, Owner, Stage
from ..cluster import turns
from ..guests import gather
from ..guests.crashloop import control_plane_pods
from ..guests.guest import Guest, unhealthy
from ..guests.kube import Api
from ..guests.report import refusal
from ..guests.run import Run
from ..onguest import undo
from ..ssh.remote import Remote
from .part import Edit


async def carry_out(run: Run, guest: Guest, edit: Edit, taken: Callable[[], Awaitable[None]]) -> None:
    """`taken` fails unless the guest now has the settings."""
    serving = False
    try:
        # While their MTU is too large the nodes cannot stand in for each other, and this is the cure.
        cure = edit.cuts_off and run.must_mend(None, "mtu")
        if edit.interrupts and guest.in_control_plane and not cure:
            serving = await turns.healthy(guest, run.pace.recheck)
            peers = [peer for peer in run.guests if peer.joined and peer is not guest]
            if serving or (await guest.etcd.health()).ok:
                await turns.require_healthy(run, peers if serving else await unhealthy(peers), guest)
            if serving and peers:
                await turns.yield_vip(run, guest)
        if edit.files:
            await _attempt(run, guest, edit, taken, serving)
        elif edit.prove:
            await edit.prove()
    finally:
        if serving:
            await turns.stand_again(run, guest)


async def _attempt(
    run: Run, guest: Guest, edit: Edit, taken: Callable[[], Awaitable[None]], serving: bool
) -> None:
    patience = run.pace.start * 3  # the longest that proving may take
    again = edit.activate if edit.reactivate is None else edit.reactivate
    delay = _lockout(run) if edit.cuts_off else patience
    await guest.remote.call(undo.begin_change, [*edit.files, *edit.rewritten], again, delay)
    try:
        for path, file in edit.files.items():
            await (guest.remote.write(file) if file else guest.remote.run("rm", "-f", path))
        if edit.cuts_off:
            with suppress(TimeoutError):  # its answer may never come
                await asyncio.wait_for(guest.remote.run("sh", "-ec", edit.activate), run.pace.request)
            await _move_session(run, guest, run.pace.lease)
            await guest.remote.call(undo.postpone_undo, patience)
        elif edit.activate:
            await guest.remote.run("sh", "-ec", edit.activate)
        if edit.prove:
            await edit.prove()
        await taken()
        if edit.cuts_off:  # by now the change has surely taken hold
            await _move_session(run, guest, run.pace.lease)
        if serving:
            await _serves(run, guest)
        if not await guest.remote.call(undo.confirm_change):
            raise Failure(
                refusal("The change was not confirmed in time.", "Run again.", "timeout", guest.hostname)
            )
    except Failure as failure:
        outcome = await _undo(run, guest, edit, serving)
        raise Failure(*(_explained(each, outcome) for each in failure.findings)) from None


def _lockout(run: Run) -> float:
    """How long a node waits for a new login before it undoes a change."""
    return run.pace.lease * 2 + run.pace.request * 2


async def _serves(run: Run, guest: Guest) -> None:
    await run.until(guest, "the API server and etcd", lambda: turns.healthy(guest))
    await run.until(guest, "the VIP", Api(guest.remote, run.vip, run.pace).require_ready)


async def _undo(run: Run, guest: Guest, edit: Edit, serving: bool) -> str:
    """Returns what was seen of the outcome."""

    async def all_run() -> bool:
        return all(pod.running for pod in await control_plane_pods(guest))

    try:
        if edit.cuts_off:
            with suppress(Failure, TimeoutError):
                await asyncio.wait_for(
                    guest.remote.call(undo.undo_change, run.pace.command), run.pace.request
                )
            await _move_session(run, guest, run.pace.start * 3 + _lockout(run))
        if (done := await guest.remote.call(undo.undo_change, run.pace.command))["code"]:
            return f"The change could not be wholly undone: {done['stderr'].strip()[-300:]}"
        if serving:
            await _serves(run, guest)
        if guest.joined and edit.prove:
            await run.until(guest, "the control plane's programs", all_run)
    except Failure as failure:
        return f"The node undoes such a change by itself, but was not seen to recover: {failure}"
    return "The change was undone on this node, and no further node was given it."


def _explained(finding: Finding, outcome: str) -> Finding:
    finding = replace(finding, stage=Stage.CONFIGURATION, message=f"{finding.message}\n{outcome}")
    if finding.cause not in (None, "unknown"):
        return finding
    fix = "Correct the setting in site.yml, or the cause that this names, and run again."
    return replace(finding, fix=fix, owner=Owner.CLUSTER_ADMINISTRATOR, cause="failed-change")


async def log_in(
    run: Run, guest: Guest, only: Collection[bytes] | None = None, patience: float = 0
) -> Remote:
    """A new session. `only` limits the keys that are offered."""
    failures = []

    async def once() -> Remote | None:
        assert run.log_in
        try:
            return await run.log_in(guest.node, only)
        except Failure as failure:
            failures.append(failure)
            return None

    if remote := await wait.until_async(once, timeout=patience, interval=max(1, run.pace.poll)):
        return remote
    message = f"A new login failed after the change: {failures[-1]}"
    raise Failure(replace(failures[-1].findings[0], message=message))


async def _move_session(run: Run, guest: Guest, patience: float) -> None:
    """The old session may hang, or go on sending packets that no longer fit."""
    old, new = guest.remote, await log_in(run, guest, patience=patience)
    guest.remote = new
    await old.close()
    await gather.lock(run, {guest.node: new})
