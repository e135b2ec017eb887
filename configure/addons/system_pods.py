"""Keep kube-proxy, CoreDNS and the probe on images that every node can have.

kube-proxy must not be newer than any API server, so they move to a new release's images only
when the last node has it. Until then a new node gets the old ones from a peer.
"""

from collections.abc import AsyncIterator
from functools import partial

from ...core.findings import Stage
from ..cluster import dns, kubeadm, ours
from ..cluster.render import probe
from ..guests.guest import Guest, at_once
from ..guests.kube import WORKER_NODES, Object
from ..guests.run import Run
from ..images import node_images, registry
from ..images.references import CONTROL_PLANE_ONLY, for_workers

_WORKLOADS = {
    "kube-proxy": ours.KUBE_PROXY,
    "coredns": dns.DEPLOYMENT,
    "probe": probe.DAEMON_SET,
}


async def read(pilot: Guest, path: str) -> Object:
    """Tried again, as an API server that has just started may miss a request."""
    return await kubeadm.retried(pilot, partial(pilot.api.get, path))


async def workers(pilot: Guest) -> AsyncIterator[Object]:
    if pilot.joined:
        async for node in pilot.api.each(WORKER_NODES):
            yield node


async def align(run: Run, pilot: Guest) -> None:
    current = await in_use(pilot)
    moves = {}
    for key, name in current.items():
        agreed, *others = {for_workers(each.manifest, key, run.site.images.repository) for each in run.guests}
        if not others and agreed != name and await _workers_can_follow(run, pilot, key, agreed):
            moves[key] = agreed
    await at_once(node_images.provide(run, guest, (current | moves).values()) for guest in run.guests)
    for key, name in moves.items():
        move = partial(_move, pilot, key, name)
        await run.change(pilot, f"run {key} from {name}", partial(kubeadm.retried, pilot, move))


async def in_use(pilot: Guest) -> dict[str, str]:
    if not pilot.joined:  # a dry run of the first configuration
        return {key: pilot.manifest.images[key] for key in _WORKLOADS}
    found = {key: await read(pilot, path) for key, path in _WORKLOADS.items()}
    return {key: image_of(item) for key, item in found.items() if item}


def image_of(workload: Object) -> str:
    return str(workload["spec"]["template"]["spec"]["containers"][0]["image"])


async def _workers_can_follow(run: Run, pilot: Guest, key: str, name: str) -> bool:
    """A rollout stops a worker's old pod before it finds that the new image cannot be had."""
    if key in CONTROL_PLANE_ONLY or all([_has(node, name) async for node in workers(pilot)]):
        return True
    if reason := (await registry.why_not_served(run, pilot, [name])).get(name):
        message = f"{key} keeps its present image, as the workers could not pull {name}: {reason}."
        fix = "Set images.repository, run `omnia-guest images push`, then `omnia-guest configure` again."
        run.report.warn(Stage.APPLICATION, message, fix, field="images", found=name)
    return not reason


def _has(node: Object, image: str) -> bool:
    return any(image in (each["names"] or []) for each in node["status"].get("images", []))


async def _move(pilot: Guest, key: str, name: str) -> None:
    if key == "coredns":
        corefile = (await pilot.api.get(dns.COREFILE))["data"]["Corefile"]
        await pilot.api.patch(dns.COREFILE, {"data": {"Corefile": dns.adapted(corefile, name, True)}})
    pod = {"containers": [{"name": key, "image": name}]}
    await pilot.api.patch(_WORKLOADS[key], {"spec": {"template": {"spec": pod}}})
