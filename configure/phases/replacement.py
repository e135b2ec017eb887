"""Take in a re-created VM, perhaps of another release, and take out members that are gone."""

from functools import partial

from ruamel.yaml import YAML

from ...core.documents import dump_yaml
from ...core.findings import Owner, Stage, raise_on_errors
from ..addons import system_pods
from ..cluster import kubeadm, skew
from ..cluster.decide import Plan
from ..cluster.hardening import KUBEADM_CONFIG
from ..cluster.render.kubeadm import with_gates
from ..guests.guest import Guest
from ..guests.kube import kubelet_version
from ..guests.run import Run
from ..onguest import network


async def check_skew(run: Run, plan: Plan) -> None:
    members = [guest.manifest for guest in plan.settled(run.guests)]
    servers = {guest.manifest.kubernetes_version for guest in run.guests}
    findings = [*skew.of_joiners({each.hostname: each.manifest for each in plan.joiners}, members)]
    findings += skew.of_stated(run.site.workers.version, servers)
    # Only a version that is new to the cluster can put its present workers out of bounds.
    if arriving := servers - {manifest.kubernetes_version for manifest in members}:
        live = {
            kubelet_version(node): node["metadata"]["name"] async for node in system_pods.workers(plan.pilot)
        }
        for version in filter(None, live):
            findings += skew.of_workers(version.lstrip("v"), arriving, f"Workers such as {live[version]}")
    run.report.warnings += raise_on_errors(findings)


async def announce(run: Run, pilot: Guest, joiner: Guest) -> None:
    """`kubeadm join` takes its images' tags from the cluster, and the joiner has only its own disk's."""
    if not pilot.joined:
        return
    config = YAML(typ="safe").load(
        (await system_pods.read(pilot, KUBEADM_CONFIG))["data"]["ClusterConfiguration"]
    )
    before, manifest = dump_yaml(config), joiner.manifest
    config |= {
        "kubernetesVersion": f"v{manifest.kubernetes_version}",
        "imageRepository": manifest.image_repository,
    }
    for section, key in ((config["etcd"]["local"], "etcd"), (config["dns"], "coredns")):
        section["imageTag"] = manifest.images[key].rpartition(":")[2]
    if (after := dump_yaml(with_gates(config, manifest.kubernetes_version))) != before:
        patch = partial(pilot.api.patch, KUBEADM_CONFIG, {"data": {"ClusterConfiguration": after}})
        what = f"tell kubeadm the versions on its disk (Kubernetes {manifest.kubernetes_version})"
        await run.change(joiner, what, partial(kubeadm.retried, pilot, patch))


async def remove_stale(run: Run, plan: Plan) -> None:
    pilot = plan.pilot
    for learner in plan.learners:
        what = f"remove the stuck etcd learner at {learner.address}"
        await run.change(pilot, what, partial(remove_member, run, pilot, learner.address))
    for guest in plan.replaced:
        await _remove_earlier_member(run, pilot, guest)
        forget = partial(forget_node, pilot, guest.name)
        await run.change(guest, "remove its earlier Node", partial(kubeadm.retried, pilot, forget))


async def remove_named(run: Run, plan: Plan) -> None:
    """The Node goes last: while it is there, a run that was cut short still knows the member's names."""
    pilot = plan.pilot
    for guest in plan.replaced:  # etcd lets no live member go while that would leave it too few
        await _remove_earlier_member(run, pilot, guest)
    ports = [(each.address or "127.0.0.1", 2380) for each in plan.removed]
    answers = await pilot.remote.call(network.dial, ports, run.pace.probe)
    for _, each in sorted(zip(answers, plan.removed, strict=True), key=lambda pair: pair[0] == "open"):
        if each.address and each.in_etcd:
            remove = partial(remove_member, run, pilot, each.address, voter=True)
            await run.change(pilot, f"remove the etcd member at {each.address}", remove)
        if each.node:
            forget = partial(kubeadm.retried, pilot, partial(forget_node, pilot, each.node))
            await run.change(pilot, f"remove the Node {each.node}", forget)
        if not run.options.dry_run:
            warn_of_vm(run, str(each.address or each.node), "its disk holds the cluster's keys")


def warn_of_vm(run: Run, name: str, why: str) -> None:
    message = f"{name} is no longer a member. Its VM was not touched."
    fix = f"Have its owner delete the VM: {why}."
    run.report.warn(Stage.CONFIGURATION, message, fix, field="remove", owner=Owner.VIRTUALIZATION_OWNER)


async def _remove_earlier_member(run: Run, pilot: Guest, guest: Guest) -> None:
    what = "remove its earlier etcd member"
    if {"node": guest.hostname, "change": what} not in run.report.changes:
        await run.change(guest, what, partial(remove_member, run, pilot, guest.address, voter=True))


async def remove_member(run: Run, pilot: Guest, address: str, *, voter: bool = False) -> None:
    """Only a learner, unless `voter`: one that was promoted since we looked has ceased to be stuck."""

    async def gone() -> bool:
        for member in await pilot.etcd.members():
            if member.address == address and (voter or member.learner):
                await pilot.etcd.remove(member)
        return True

    # etcd refuses for a few seconds after any change of membership.
    await run.until(pilot, f"etcd to let {address} go", gone)


async def forget_node(pilot: Guest, name: str) -> None:
    await pilot.api.delete(f"/api/v1/nodes/{name}")
    # Left alone, its pods would pass for the new node's for another minute.
    for pod in await pilot.api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"):
        where = pod["metadata"]
        await pilot.api.delete(
            f"/api/v1/namespaces/{where['namespace']}/pods/{where['name']}?gracePeriodSeconds=0"
        )
