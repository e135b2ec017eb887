"""Bring running guests to what site.yml says, one node at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...core import wait
from ...core.findings import Failure, Stage
from ...inventory.site.kinds import stated
from ..checks import validate
from ..cluster import turns
from ..guests import gather
from ..guests.guest import Guest, at_once, unhealthy
from ..guests.report import Check, refusal
from ..guests.run import Run
from ..onguest import undo
from ..ssh.remote import File
from . import components, host, links, logins, parts
from .attempt import carry_out
from .part import RECORD, Part, Reading, Record, Target, Values
from .refusals import needs_new_vm


async def undo_unconfirmed(run: Run) -> None:
    """What a run that was cut short left half done. The node would undo it by itself, later."""

    async def finish(guest: Guest) -> None:
        if (done := await guest.remote.call(undo.undo_change, run.pace.command))["code"]:
            message = f"It could not be wholly undone: {done['stderr'].strip()[-300:]}"
            raise Failure(refusal(message, "Mend that cause, and run again.", "settings", guest.hostname))
        await turns.stand_again(run, guest)
        await gather.read_again(run, guest)
        if guest.in_control_plane:
            await turns.healthy(guest, run.pace.ready)

    for guest in run.guests:
        if await guest.remote.call(undo.change_pending):
            await run.change(guest, "undo a change that was cut short", partial(finish, guest))


async def apply_before_joins(run: Run) -> None:
    """What would stop a member waits until the cluster has all its members."""
    for target in await parts.targets(run, run.guests):
        later = (links.LINKS, components.KUBELET) if target.guest.joined else ()
        await _apply(target, [part for part in parts.OF_HOST if part not in later])


async def apply_without_api(run: Run) -> None:
    """A key must go even while the cluster is down, and a setting may be why it is."""
    for target in await parts.targets(run, run.guests):
        await _apply(target, parts.OF_HOST)


async def apply_all(run: Run, pilot: Guest) -> None:
    sick = await unhealthy([guest for guest in run.guests if guest.joined], api=True)
    targets = await parts.targets(run, turns.order(run.guests, sick, run.vip))
    readings = [await _apply(target, (*parts.OF_HOST, *parts.OF_MEMBER)) for target in targets]
    await _apply(next(each for each in targets if each.guest is pilot), parts.OF_CLUSTER, recorded=False)
    if run.site.omnia.authorized_keys:
        await logins.list_vip(run, pilot)
    await _record(run, targets, readings)


async def apply_to_hosts(run: Run) -> None:
    """For a group that runs no part of the control plane."""
    targets = await parts.targets(run, run.guests)
    await _record(run, targets, [await _apply(target, parts.OF_OTHER_GROUP) for target in targets])


async def _record(run: Run, targets: Sequence[Target], readings: Sequence[list[Reading]]) -> None:
    """Only now is a dropped key forgotten, so that a run which was cut short still knows of it."""
    keys = frozenset(stated(run.site))
    for target, found in zip(targets, readings, strict=True):
        record = _noted(Record(), found, keys)
        if record != target.record and (target.record or not target.guest.configured):
            await run.change(
                target.guest, "record its settings", partial(target.guest.remote.write, _file(record))
            )


async def set_clocks(run: Run) -> None:
    """The site's time servers may mend clocks that are all that stops the run, so they go first."""
    if {error.field for error in run.report.errors} != {"clock"} or not run.site.network.ntp:
        return
    for target in await parts.targets(run, run.guests):
        await _apply(target, [host.TIME])
    if run.imagined:
        run.report.excuse_errors()
    elif run.report.changes:
        checks: list[Check] = []

        async def agree() -> bool:
            await at_once(gather.read_again(run, guest) for guest in run.guests)
            judged = validate.compare_guests(run)
            checks[:] = [check for check in judged if check.name == "clock"]
            return all(check.passed for check in checks)

        await wait.until_async(agree, timeout=run.pace.recheck * 2, interval=max(1, run.pace.poll))
        run.report.checks = [check for check in run.report.checks if check.name != "clock"]
        run.report.record(checks)
        for check in checks:
            run.report.nodes[check.node or ""].profile = "compatible" if check.passed else "incompatible"


async def _apply(target: Target, listed: Sequence[Part], *, recorded: bool = True) -> list[Reading]:
    run, guest, readings = target.run, target.guest, []
    for part in parts.managed(target, listed):
        reading = await part.read(target)
        if needs_new_vm(target, reading):  # while VMs are being replaced; otherwise it was refused
            continue
        readings.append(reading)
        if not (differences := parts.differences(target, reading)):
            continue
        listed_already = any(
            (c["node"], c["change"]) == (guest.hostname, part.what) for c in run.report.changes
        )
        if not (run.imagined and listed_already):
            await run.change(guest, part.what, partial(_change, target, part, reading, recorded), differences)
        if recorded:
            target.record = _noted(target.record or Record(), [reading], target.managed)
    return readings


async def _change(target: Target, part: Part, reading: Reading, recorded: bool) -> None:
    run, guest, edit = target.run, target.guest, reading.edit()

    async def taken() -> None:
        left: list[Values] = []

        async def agrees() -> bool:
            left[:] = parts.differences(target, await part.read(target))
            return not left

        if not await wait.until_async(agrees, timeout=run.pace.recheck, interval=run.pace.poll):
            message = f"The guest did not take the change. {parts.told(left[0])}"
            raise Failure(refusal(message, "", left[0]["key"], guest.hostname))

    if edit.interrupts and len(run.guests) == 1 and guest.in_control_plane:
        message = f"With one node, the API pauses while we {part.what}."
        run.report.warn(Stage.APPLICATION, message, "Use three nodes to avoid that.", field="nodes")
    record = _file(_noted(target.record or Record(), [reading], target.managed))
    if edit.files:  # so the record is kept or undone with them
        edit = replace(edit, files={**edit.files, RECORD: record})
    await carry_out(run, guest, edit, taken)
    await gather.read_again(run, guest)
    if recorded and not edit.files:
        await guest.remote.write(record)


def _noted(record: Record, readings: Sequence[Reading], keys: frozenset[str]) -> Record:
    values = {key: each.new[key] for each in readings for key in each.new if key in keys}
    digests = {key: each.digest for each in readings for key in each.new if key in keys and each.digest}
    return Record(values=record.values | values, digests=record.digests | digests)


def _file(record: Record) -> File:
    return File(RECORD, record.model_dump_json(indent=2) + "\n", 0o600)
