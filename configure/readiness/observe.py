"""One look at the cluster, from each of its nodes."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from ..cluster.render import probe
from ..guests import kube
from ..guests.guest import Guest, at_once
from ..guests.kube import Answer, Api, EtcdMember, EtcdStatus, Object, Unanswered, is_ready, kubelet_version
from ..onguest.pods import stopped

SERVICE = "service"  # the key of the fetch by the Service's name, beside those by pod name


@dataclass
class NodeView:
    hostname: str
    name: str
    holds_vip: bool
    readyz: Answer
    vip_readyz: Answer
    etcd_health: Answer
    stopped: list[str]  # of the services that every node needs
    etcd_status: EtcdStatus | None = None
    etcd_members: list[EtcdMember] | None = None
    fetched: dict[str, str] | None = None  # what its probe pod got, by target


@dataclass
class ApiView:
    nodes: list[Object]  # of the control plane
    static_pods: list[Object]
    probes: dict[str, Object]  # the ready probe pods, by node name


@dataclass
class View:
    nodes: list[NodeView] = field(default_factory=list)
    api: ApiView | None = None  # None when no API server answers
    pilot: Guest | None = None


async def observe(guests: list[Guest], vip: str) -> View:
    view = View(await at_once(_node(guest, vip) for guest in guests))
    for guest, seen in zip(guests, view.nodes, strict=True):
        if seen.readyz.ok:
            with suppress(Unanswered):
                view.api, view.pilot = await _api(guest.api), guest
                break
    return view


async def observe_traffic(view: View, guests: list[Guest], seconds: float | None = None) -> None:
    """Have each node's probe pod fetch from the Service by name, and from each other probe pod."""
    if not (view.api and view.pilot):
        return
    pilot = view.pilot
    pods = {each.name: view.api.probes[each.name] for each in view.nodes if each.name in view.api.probes}

    async def one(guest: Guest, seen: NodeView) -> None:
        if own := pods.get(seen.name):
            seen.fetched = await fetch(
                pilot, guest, own, [pod for pod in pods.values() if pod is not own], seconds
            )

    await at_once(one(guest, seen) for guest, seen in zip(guests, view.nodes, strict=True))


async def fetch(
    pilot: Guest, via: Guest, pod: Object, others: list[Object], seconds: float | None
) -> dict[str, str]:
    """What one probe pod gets from the Service, and from each of the others by its name."""
    hosts = {each["metadata"]["name"]: each["status"]["podIP"] for each in others}
    command = probe.fetch_command({SERVICE: f"{probe.SERVICE}.", **hosts}, seconds or via.pace.probe)
    out, errors = await pilot.api.execute(via.remote, pod, command)
    said = {key: rest for key, _, rest in (line.partition(" ") for line in out.splitlines())}
    silence = f"not tried, as exec failed: {Answer(0, errors).reason}" if errors else "no answer"
    return {key: said.get(key) or silence for key in (SERVICE, *hosts)}


def ready_pods(pods: list[Object]) -> dict[str, Object]:
    """By their nodes' names."""
    ready = (pod for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"]["nodeName"]: pod for pod in ready}


async def observe_workers(api: Api) -> list[dict[str, object]]:
    return [
        {"name": node["metadata"]["name"], "ready": is_ready(node), "kubelet_version": kubelet_version(node)}
        async for node in api.each(kube.WORKER_NODES)
    ]


async def _node(guest: Guest, vip: str) -> NodeView:
    through_vip = Api(guest.remote, vip, guest.pace)
    asked = at_once([guest.api.readyz(), through_vip.readyz(), guest.etcd.health()])
    holds_vip, (own, shared, etcd), down, member = await asyncio.gather(
        guest.holds(vip), asked, guest.remote.call(stopped), _member(guest)
    )
    return NodeView(guest.hostname, guest.name, holds_vip, own, shared, etcd, down, *member)


async def _member(guest: Guest) -> tuple[EtcdStatus | None, list[EtcdMember] | None]:
    status = None
    with suppress(Unanswered):
        status = await guest.etcd.status()
        return status, await guest.etcd.members()
    return status, None


async def _api(api: Api) -> ApiView:
    static = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane"
    lists = await api.get_all(kube.CONTROL_PLANE_NODES, static, probe.PODS)
    nodes, pods, probes = (each.get("items") or [] for each in lists)
    return ApiView(nodes, pods, ready_pods(probes))
