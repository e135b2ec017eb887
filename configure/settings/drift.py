"""Name each setting in which a guest and the site differ. Changes nothing."""

from collections.abc import Sequence

from ...core.findings import Failure, Stage
from ..cluster.decide import find_pilot
from ..guests.guest import Guest, at_once
from ..guests.report import Check, refusal
from ..guests.run import Run
from . import hardening, parts
from .part import Part, Reading, Target
from .refusals import NEW_VM, left_as_seeded, needs_new_vm

_WHO = {
    "site": " The site has changed since it was last applied.",
    "guest": " The guest has changed since it was last applied.",
    "unknown": "",
}


async def report(run: Run, members: list[Guest]) -> None:
    run.report.more["drift"], members = [], parts.readable(run, members)
    hardening.offer(run, members)
    targets, pilot = await parts.targets(run, members), await find_pilot(members)
    of_node = (*parts.OF_HOST, *parts.OF_MEMBER)
    for checks in await at_once(_of_node(t, of_node, parts.OF_CLUSTER * (t.guest is pilot)) for t in targets):
        run.report.record(checks)


async def report_hosts(run: Run, members: list[Guest]) -> None:
    """For a group that runs no part of the control plane."""
    run.report.more["drift"], targets = [], await parts.targets(run, parts.readable(run, members))
    for checks in await at_once(_of_node(target, parts.OF_OTHER_GROUP, ()) for target in targets):
        run.report.record(checks)


async def _of_node(target: Target, own: Sequence[Part], shared: Sequence[Part]) -> list[Check]:
    run, name = target.run, target.guest.hostname
    checks, compared, named = [], set[str](), set[str]()
    for part in parts.managed(target, (*own, *shared)):
        try:
            reading = await part.read(target)
        except Failure as failure:
            message = f"{', '.join(sorted(target.managed & {*part.keys}))} could not be compared: {failure}"
            run.report.warn(
                Stage.CONFIGURATION, message, failure.findings[0].fix, node=name, field="settings"
            )
            continue
        compared |= target.managed & {*part.keys}
        for difference in parts.differences(target, reading):
            if (key := difference["key"]) in named:
                continue
            named.add(key)
            who = _who(target, reading, key) if part in own else "unknown"
            run.report.more["drift"].append({"node": name, **difference, "changed": who})
            fix = f"Run `omnia-guest configure` to {part.what}, or correct the site."
            finding = refusal(
                parts.told(difference) + _WHO[who],
                NEW_VM if needs_new_vm(target, reading) else fix,
                key,
                name,
            )
            checks.append(Check.failed("settings", finding))
    run.report.warnings += await left_as_seeded(target)
    return checks or [Check("settings", name, f"as the site says: {', '.join(sorted(compared))}")]


def _who(target: Target, reading: Reading, key: str) -> str:
    if not target.record:
        return "unknown"
    record = target.record
    same = key in record.values and record.values[key] == reading.new[key]
    return "guest" if same and record.digests.get(key, "") == reading.digest else "site"
