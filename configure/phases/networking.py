"""Each node's part in the network: holding the VIP, the pod bridge, and routes that outlive a reboot."""

from functools import partial
from ipaddress import IPv4Address, IPv4Network

from ..cluster.render import keepalived, pod_network
from ..guests.guest import Guest, at_once
from ..guests.kube import CONTROL_PLANE_NODES, Api
from ..guests.run import Run


async def hold_vip(run: Run, guest: Guest) -> None:
    # A removed node stays a peer: should it run again, it would take the VIP unless it heard the holder.
    held = await at_once(peer.remote.read(keepalived.CONFIG) for peer in run.guests if peer.joined)
    known = {peer.address for peer in run.guests}.union(
        *(keepalived.peers_in(each[keepalived.CONFIG] or "") for each in held)
    )
    files = keepalived.files(
        run.vip, guest.address, guest.nic.interface, [*known - {guest.address}], run.pace
    )
    await run.install(guest, "set up keepalived for the VIP", "keepalived", files, keepalived.ACTIVATE)


async def _subnets(api: Api) -> dict[str, str]:
    """By node name. They follow the order of joining, so they are read, not computed."""
    nodes = await api.items(CONTROL_PLANE_NODES)
    return {node["metadata"]["name"]: node["spec"]["podCIDR"] for node in nodes if "podCIDR" in node["spec"]}


async def add_bridge(run: Run, pilot: Guest, guest: Guest) -> None:
    if run.site.cluster.cni != "builtin":
        return

    async def subnet() -> str | None:
        return (await _subnets(pilot.api)).get(guest.name)

    found = None if run.imagined and not guest.joined else await subnet()
    if not found and not guest.configured and not run.options.dry_run:
        found = await run.until(guest, "the node's pod subnet", subnet)
    if found or not guest.configured:
        files = pod_network.bridge(found or "unassigned", run.foreseen(guest, "network.mtu") or guest.nic.mtu)
        await run.install(guest, "set up the pod network", "bridge", files)


async def add_routes(run: Run, pilot: Guest, guest: Guest) -> None:
    cluster = run.site.cluster
    peers = {}
    if builtin := cluster.cni == "builtin":
        subnets = await _subnets(pilot.api) if pilot.joined else {}
        # In a dry run, the nodes that would have joined have no subnet yet.
        subnets |= {peer.name: f"subnet of {peer.name}" for peer in run.guests if not peer.joined}
        others = [peer for peer in run.guests if peer is not guest and peer.name in subnets]
        peers = {subnets[peer.name]: peer.address for peer in others}
    pod_cidr = str(cluster.pod_cidr) if builtin else None
    files = pod_network.routes(guest.address, guest.nic.interface, str(cluster.service_cidr), pod_cidr, peers)
    await run.install(guest, "route to pods and Services", "routes", files, pod_network.ACTIVATE_ROUTES)


async def move_pods(run: Run, pilot: Guest, guest: Guest) -> None:
    """A node gets another subnet when it registers anew, or from a restored snapshot."""
    held = [each.address for each in guest.readings.host.addresses if each.interface == pod_network.BRIDGE]
    if run.site.cluster.cni != "builtin" or not held or (run.imagined and not guest.joined):
        return
    subnet = (await _subnets(pilot.api)).get(guest.name)
    if subnet and IPv4Address(held[0]) not in IPv4Network(subnet):
        move = partial(guest.remote.run, "sh", "-c", pod_network.MOVE_PODS, "sh", subnet)
        await run.change(guest, f"restart its pods in their new subnet, {subnet}", move)
