"""Take out of the cluster what would block a join: stuck learners, and a re-created VM's earlier self."""

from functools import partial

from .. import kubeadm
from ..guest import Guest
from ..run import Run
from .decide import Plan


async def remove_stale(run: Run, plan: Plan) -> None:
    pilot = plan.pilot
    for learner in plan.learners:
        what = f"remove the stuck etcd learner at {learner.address}"
        await run.change(pilot, what, partial(remove_member, run, pilot, learner.address))
    for guest in plan.replaced:
        remove = partial(remove_member, run, pilot, guest.address, voter=True)
        await run.change(guest, "remove its earlier etcd member", remove)
        forget = partial(_forget_node, pilot, guest)
        await run.change(guest, "remove its earlier Node", partial(kubeadm.retried, pilot, forget))


async def remove_member(run: Run, pilot: Guest, address: str, *, voter: bool = False) -> None:
    """Only a learner, unless `voter`: one that was promoted since we looked has ceased to be stuck."""

    async def gone() -> bool:
        for member in await pilot.etcd.members():
            if member.address == address and (voter or member.learner):
                await pilot.etcd.remove(member)
        return True

    # etcd refuses for a few seconds after any change of membership.
    await run.until(pilot, f"etcd to let {address} go", gone)


async def _forget_node(pilot: Guest, guest: Guest) -> None:
    await pilot.api.delete(f"/api/v1/nodes/{guest.name}")
    # Left alone, its pods would pass for the new node's for another minute.
    for pod in await pilot.api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{guest.name}"):
        where = pod["metadata"]
        await pilot.api.delete(
            f"/api/v1/namespaces/{where['namespace']}/pods/{where['name']}?gracePeriodSeconds=0"
        )
