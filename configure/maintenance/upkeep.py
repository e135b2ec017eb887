"""`etcd defrag`: compact, defragment one member at a time, and disarm the NOSPACE alarm."""

from dataclasses import replace
from functools import partial

from ...core.findings import Failure, Finding, Stage
from ...core.text import MIB
from ..checks.session import session
from ..cluster import access, turns
from ..guests.guest import Guest, at_once
from ..guests.kube import Etcd
from ..guests.run import Run
from ..readiness.causes.etcd import quota
from ..readiness.causes.host import LEAST_FREE
from ..readiness.facts import NodeFacts
from ..readiness.survey import survey


async def defragment(run: Run) -> None:
    async with session(run, lock=not run.options.dry_run):
        run.stop_on_errors()
        members = access.members(run)
        before = await _fit(run, members)
        statuses = dict(zip(members, await at_once(each.etcd.status() for each in members), strict=True))
        first, revision = members[0], min(status.revision for status in statuses.values())
        await run.change(first, "compact etcd's history", partial(_slow(first).compact, revision))
        # The leader last, as it may lose its office while it pauses.
        for guest in sorted(members, key=lambda each: statuses[each].member == statuses[each].leader):
            await _defragment(run, guest, [peer for peer in members if peer is not guest], revision)
        after = before if run.options.dry_run else await _fit(run, members)
        run.report.more["members"] = [_sizes(*pair) for pair in zip(before, after, strict=True)]
        if not run.options.dry_run:
            _require_room(after)
        if alarmed := await first.etcd.alarmed("NOSPACE"):
            await run.change(
                first, "disarm the NOSPACE alarm", partial(first.etcd.disarm, "NOSPACE", alarmed)
            )


def _slow(guest: Guest) -> Etcd:
    return replace(guest.etcd, pace=replace(guest.pace, request=guest.pace.command))


async def _fit(run: Run, members: list[Guest]) -> list[NodeFacts]:
    """A member that is defragmenting serves nobody, so all the others must."""
    nodes = (await survey(run)).members
    addresses = sorted(guest.address for guest in members)
    if sick := [
        n.hostname for n in nodes if not (n.member and n.member.leader and n.member.voters == addresses)
    ]:
        message = (
            f"etcd on {', '.join(sick)} does not answer, has no leader, or has other members than the site."
        )
        fix = "Mend that first, then run again. `omnia-guest status` shows what is wrong."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="quorum"))
    for node in nodes:
        assert node.member
        folder, need = node.machine.folders["/var/lib/etcd"], node.member.in_use + LEAST_FREE
        if folder.free < need:
            message = f"It needs {need // MIB} MiB on {folder.mount}, which has {folder.free // MIB} free."
            fix = "Delete or move what fills it, or have the VM's owner grow the disk. Then run again."
            raise Failure(Finding(Stage.APPLICATION, message, fix, node=node.hostname, field="disk"))
    return nodes


async def _defragment(run: Run, guest: Guest, peers: list[Guest], revision: int) -> None:
    async def work() -> None:
        # Under the alarm no API server is better than another, and one may never take the VIP.
        if peers and all(await at_once(turns.healthy(each) for each in (guest, *peers))):
            await turns.yield_vip(run, guest)
        await _slow(guest).compact(revision)
        await _slow(guest).defragment()
        await run.until(guest, "etcd to serve again", guest.etcd.reads)

    try:
        await run.change(guest, "defragment its etcd member", work)
    finally:
        await turns.stand_again(run, guest)


def _sizes(before: NodeFacts, after: NodeFacts) -> dict[str, object]:
    assert before.member and after.member
    return {
        "node": after.hostname,
        "before": before.member.size,
        "after": after.member.size,
        "quota": quota(after),
    }


def _require_room(nodes: list[NodeFacts]) -> None:
    """Otherwise the next write would raise the alarm again."""
    for node in nodes:
        if node.member and node.member.size >= quota(node) - MIB:
            message = (
                f"Its database still takes {node.member.size // MIB} MiB of a quota of {quota(node) // MIB}."
            )
            fix = (
                "Delete objects that are not needed, which etcd still allows, and run `omnia-guest etcd "
                "defrag` again. Then raise quota-backend-bytes in cluster.extra_args.etcd."
            )
            raise Failure(Finding(Stage.APPLICATION, message, fix, node=node.hostname, field="etcd_quota"))
