"""Gather the facts from which causes are named: a few at every look, and many more after a failure."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import IPv4Network

from ...core.findings import Failure, Finding
from ...core.secrets import redact_all
from ..checks.neighbours import PORTS
from ..cluster import dns, ours
from ..cluster.render import pod_network, probe
from ..guests.guest import Guest, at_once
from ..guests.kube import API_PORT, CONTROL_PLANE, CONTROL_PLANE_NODES, Api, Object, Unanswered, condition
from ..guests.observed import KubernetesState
from ..guests.run import Run
from ..onguest import capture, kube, network, pods
from ..onguest import condition as machine
from .facts import ClusterFacts, Depth, Facts, Machine, Member, NodeFacts, Reach, Registration, Symptom

FOLDERS = ("/var/lib/etcd", "/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods", "/etc/kubernetes")
PROGRAM_FOLDERS = ("/opt/cni/bin", "/usr/local/sbin")
_USUAL_MTUS = (576, 1280, 1400, 1442, 1450, 1492, 1500, 4000, 8000, 8950, 9000)
_OF_THE_WIRE = ("ports", "pod_traffic", "vip_owner", "vip_answers")


async def survey(run: Run, failed: Sequence[Finding] | None = None) -> Facts:
    """With `failed`, even an empty one, it reads the logs too. A guest that falls silent is left out."""
    unfit = {each.node for each in run.report.errors if each.field in ("build_id", "address", "ownership")}
    # Copies with a shorter patience, as what hangs is itself a fact.
    pace = replace(run.pace, request=min(run.pace.request, run.pace.probe * 2))
    guests = [replace(g, pace=pace) for g in run.guests if g.hostname not in unfit and not g.remote.lost]
    read = await at_once(_node(run, guest, deep=failed is not None) for guest in guests)
    seen = {guest: facts for guest, facts in zip(guests, read, strict=True) if facts}
    around, (cluster, registered) = await asyncio.gather(
        at_once(_surroundings(run, guest, seen) for guest in seen), _cluster(run, seen, deep=bool(failed))
    )
    nodes = [node.model_copy(update={"registration": registered.get(node.name)}) for node in around]
    cut = any(reach.blocked for node in nodes for reach in node.peers.values())
    split = sum(node.holds(run.vip) for node in nodes) > 1
    if failed is not None and (cut or split or any(each.field in _OF_THE_WIRE for each in failed)):
        with suppress(Failure):
            nodes = await _with_captures(run, dict(zip(seen, nodes, strict=True)))
    site = run.site
    facts = Facts(
        user=site.ssh.user,
        vip=run.vip,
        pod_cidr=str(site.cluster.pod_cidr),
        service_cidr=str(site.cluster.service_cidr),
        builtin=site.cluster.cni == "builtin",
        own_proxy=ours.proxy_is_ours(run),
        mtu=site.network.mtu,
        cgroup_driver=run.tuning.kubelet.get("cgroupDriver", "systemd"),
        listed={str(node.address): run.node_name(node) for node in site.nodes},
        nodes=nodes,
        cluster=cluster,
        symptoms=[Symptom(node=f.node, field=f.field, message=f.message) for f in failed or ()],
    )
    return facts if failed is None else Facts.model_validate(redact_all(facts.model_dump()))


async def _node(run: Run, guest: Guest, *, deep: bool) -> NodeFacts | None:
    call, seconds = guest.remote.call, run.pace.request
    try:
        if deep:  # a step may be under way
            guest.kubernetes = KubernetesState(**await call(kube.kubernetes_state))
        files = ours.files(guest) if guest.joined else []
        sets = ours.sets(builtin=run.site.cluster.cni == "builtin") if guest.configured else {}
        state, member = await asyncio.gather(
            call(machine.condition, [*ours.SYSCTLS], [*FOLDERS, *PROGRAM_FOLDERS], files, sets, seconds),
            _member(guest),
        )
        found = Machine(**state)
        depth = await _depth(guest, found, seconds) if deep else None
    except Failure:
        if deep:
            return None
        raise
    ends, now = guest.kubernetes.expiries, datetime.now(UTC)
    return NodeFacts(
        hostname=guest.hostname,
        name=guest.name,
        address=guest.address,
        joined=guest.joined,
        configured=guest.configured,
        started=guest.kubernetes.ever_started,
        version=guest.manifest.kubernetes_version,
        bundled=guest.manifest.images,
        etcd_data=guest.kubernetes.etcd_data,
        ended={name: f"{end:%Y-%m-%d}" for name, end in ends.items() if end <= now},
        unreadable=sorted(guest.kubernetes.certificates.keys() - ends.keys()),
        machine=found,
        member=member,
        depth=depth,
    )


async def _member(guest: Guest) -> Member | None:
    if not guest.joined:
        return None
    try:
        status, members = await guest.etcd.status(), await guest.etcd.members()
    except Unanswered:
        return None
    return Member(
        cluster=status.cluster,
        leader=bool(status.leader),
        size=status.size,
        in_use=status.in_use,
        errors=list(status.errors),
        voters=sorted(each.address for each in members if not each.learner),
    )


async def _depth(guest: Guest, found: Machine, seconds: float) -> Depth:
    call, units = guest.remote.call, {name: found.units[name].exits for name in ("kubelet", "containerd")}
    complaints, started, filters, listeners = await asyncio.gather(
        call(machine.complaints, units, seconds),
        call(pods.system_pods, 6),
        call(machine.filters, seconds),
        call(machine.listeners, seconds),
    )
    # Of one that runs, the last lines are routine.
    ends = {
        pod["name"]: pod | {"lines": [line[:700] for line in pod["lines"] if not pod["running"]]}
        for pod in started
    }
    read = {"complaints": complaints, "pods": ends, "filters": filters, "listeners": listeners}
    return Depth.model_validate(read)


async def _surroundings(run: Run, guest: Guest, seen: dict[Guest, NodeFacts]) -> NodeFacts:
    node, call, seconds = seen[guest], guest.remote.call, run.pace.probe
    if not (nic := node.nic):
        return node

    async def reach(peer: NodeFacts) -> Reach:
        mtu = min(nic.mtu, peer.nic.mtu if peer.nic else nic.mtu)
        sizes = [*(size for size in _USUAL_MTUS if size < mtu), mtu]
        carried, dialled = await asyncio.gather(
            call(network.largest_echo, peer.address, sizes, seconds / 2),
            call(network.dial, [(peer.address, port) for port in PORTS], seconds * 2),
        )
        blocked = [port for port, result in zip(PORTS, dialled, strict=True) if result == "blocked"]
        return Reach(mtu=mtu, carried=carried, blocked=blocked)

    async def rival() -> str | None:
        mac = (
            await call(network.who_has, nic.interface, run.vip, seconds / 40) if node.holds(run.vip) else None
        )
        return None if any(mac == each.nic.mac for each in seen.values() if each.nic) else mac

    peers = [peer for peer in seen.values() if peer is not node]
    try:
        reached, mac = await asyncio.gather(at_once(map(reach, peers)), rival())
    except Failure:
        if node.depth:
            return node
        raise
    by_name = {peer.hostname: found for peer, found in zip(peers, reached, strict=True)}
    return node.model_copy(update={"peers": by_name, "vip_rival": mac})


async def _cluster(
    run: Run, seen: dict[Guest, NodeFacts], *, deep: bool
) -> tuple[ClusterFacts | None, dict[str, Registration]]:
    """Through a member of the etcd cluster that has the most voters."""
    sizes = {
        guest: len(node.member.voters) for guest, node in seen.items() if node.member and node.member.leader
    }
    for pilot in sorted(sizes, key=lambda guest: -sizes[guest]):
        try:
            await pilot.api.require_ready()
            return await _objects(run, pilot, deep=deep)
        except Unanswered as unanswered:
            if "forbidden" in str(unanswered):
                return ClusterFacts(pilot=pilot.hostname, refusal=str(unanswered)), {}
        except Failure:
            continue
    return None, {}


async def _objects(run: Run, pilot: Guest, *, deep: bool) -> tuple[ClusterFacts, dict[str, Registration]]:
    api = pilot.api
    paths = {name: path for objects in ours.OBJECTS.values() for name, path in objects.items()}
    own = [f"/api/v1/nodes/{run.node_name(node)}" for node in run.site.nodes]
    asked = [*paths.values(), *own, *[CONTROL_PLANE_NODES] * deep]
    found = dict(zip(asked, await api.get_all(*asked), strict=True))
    names = [node["metadata"]["name"] for node in found.get(CONTROL_PLANE_NODES, {}).get("items", [])]
    waiting = await api.items(f"{dns.PODS}&fieldSelector=status.phase%3DPending") if deep else []
    said = {pod["metadata"]["name"]: condition(pod, "PodScheduled").get("message") for pod in waiting}
    cluster = ClusterFacts(
        pilot=pilot.hostname,
        control_plane=names,
        absent=[name for name, path in paths.items() if not found[path]],
        dns_replicas=found[dns.DEPLOYMENT].get("spec", {}).get("replicas"),
        admission=await _admission(Api(pilot.remote, pilot.address, run.pace), found[probe.DAEMON_SET]),
        unscheduled={name: words for name, words in said.items() if words},
    )
    nodes = [found[path] for path in own if found[path]]
    return cluster, {node["metadata"]["name"]: _registration(node) for node in nodes}


def _registration(node: Object) -> Registration:
    return Registration(
        control_plane=CONTROL_PLANE in node["metadata"].get("labels", {}),
        subnet=node["spec"].get("podCIDR"),
        taints=[f"{each['key']}:{each['effect']}" for each in node["spec"].get("taints", [])],
    )


async def _admission(api: Api, daemon_set: Object) -> str | None:
    """A dry run passes every webhook, policy and quota, and stores nothing."""
    if not daemon_set:
        return None
    template = daemon_set["spec"]["template"]
    pod = {"metadata": template["metadata"] | {"generateName": "trial-"}, "spec": template["spec"]}
    trial = f"{probe.PODS.partition('?')[0]}?dryRun=All"
    patient = replace(api, pace=replace(api.pace, request=api.pace.request + 25))  # a webhook may take 30 s
    answer = await patient.ask("POST", trial, pod)
    return None if answer.ok or not answer.status else answer.reason


async def _with_captures(run: Run, seen: dict[Guest, NodeFacts]) -> list[NodeFacts]:
    """Try each way between the nodes again, while each notes what passes its NIC."""
    seconds = max(run.pace.probe * 2, run.pace.vip_check * 2)  # for two tries, and two VRRP adverts
    nics = {guest: node.nic for guest, node in seen.items() if node.nic}
    bridges = {
        guest: each
        for guest, node in seen.items()
        for each in node.machine.addresses
        if each.interface == pod_network.BRIDGE
    }

    async def talk(guest: Guest) -> None:
        targets = [(peer.address, port) for peer in seen if peer is not guest for port in PORTS]
        tries = [guest.remote.call(network.dial, [*targets, (run.vip, API_PORT)], seconds)]
        if own := bridges.get(guest):
            pod_range = IPv4Network(run.site.cluster.pod_cidr)
            others = [(each.address, probe.PORT) for each in bridges.values() if each is not own]
            if IPv4Network(own.address).subnet_of(pod_range):
                tries.append(guest.remote.call(network.dial, others, seconds, own.address))
        await asyncio.gather(*tries, asyncio.sleep(seconds))

    lifetime = seconds + run.pace.lease
    await at_once(g.remote.call(capture.begin_capture, nic.interface, lifetime) for g, nic in nics.items())
    await at_once(guest.remote.call(capture.take_sent) for guest in nics)  # a peer may not have listened yet
    await at_once(map(talk, nics))
    sent = await at_once(guest.remote.call(capture.take_sent) for guest in nics)
    await asyncio.sleep(run.pace.poll)
    received = await at_once(guest.remote.call(capture.end_capture) for guest in nics)
    for guest, out, back in zip(nics, sent, received, strict=True):
        if depth := seen[guest].depth:
            captured = depth.model_copy(update={"sent": out, "received": back})
            seen[guest] = seen[guest].model_copy(update={"depth": captured})
    return list(seen.values())
