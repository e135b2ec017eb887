"""Each node's part in the network: holding the VIP, the pod bridge, and routes that outlive a reboot."""

from collections.abc import Sequence
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from ..cluster.render import keepalived, pod_network
from ..guests.guest import Guest, at_once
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


async def _subnet(pilot: Guest, guest: Guest) -> str | None:
    """They follow the order of joining, so they are read, not computed."""
    node = await pilot.api.get(f"/api/v1/nodes/{guest.name}")
    subnet: str | None = node.get("spec", {}).get("podCIDR")
    return subnet


async def pod_subnets(pilot: Guest, guests: Sequence[Guest]) -> dict[str, str]:
    """The address of each subnet's node. In a dry run, those that would have joined have no subnet yet."""
    members = [guest for guest in guests if guest.joined]
    nodes = await pilot.api.get_all(*(f"/api/v1/nodes/{each.name}" for each in members)) if members else []
    subnets = {each: node.get("spec", {}).get("podCIDR") for each, node in zip(members, nodes, strict=True)}
    return {found: each.address for each in guests if (found := subnets.get(each, f"subnet of {each.name}"))}


async def add_bridge(run: Run, pilot: Guest, guest: Guest) -> None:
    if run.site.cluster.cni != "builtin":
        return

    subnet = partial(_subnet, pilot, guest)
    found = None if run.imagined and not guest.joined else await subnet()
    if not found and not guest.configured and not run.options.dry_run:
        found = await run.until(guest, "the node's pod subnet", subnet)
    if found or not guest.configured:
        files = pod_network.bridge(found or "unassigned", run.foreseen(guest, "network.mtu") or guest.nic.mtu)
        await run.install(guest, "set up the pod network", "bridge", files)


async def add_routes(run: Run, pilot: Guest, guest: Guest, further: Sequence[Guest] = ()) -> None:
    """To the pods of its own group, and of the `further` nodes."""
    cluster, builtin = run.site.cluster, run.site.cluster.cni == "builtin"
    others = [peer for peer in (*run.guests, *further) if peer is not guest]
    peers = await pod_subnets(pilot, others) if builtin else {}
    pod_cidr = str(cluster.pod_cidr) if builtin else None
    files = pod_network.routes(guest.address, guest.nic.interface, str(cluster.service_cidr), pod_cidr, peers)
    await run.install(guest, "route to pods and Services", "routes", files, pod_network.ACTIVATE_ROUTES)


async def move_pods(run: Run, pilot: Guest, guest: Guest) -> None:
    """A node gets another subnet when it registers anew, or from a restored snapshot."""
    held = [each.address for each in guest.readings.host.addresses if each.interface == pod_network.BRIDGE]
    if run.site.cluster.cni != "builtin" or not held or (run.imagined and not guest.joined):
        return
    subnet = await _subnet(pilot, guest)
    if subnet and IPv4Address(held[0]) not in IPv4Network(subnet):
        move = partial(guest.remote.run, "sh", "-c", pod_network.MOVE_PODS, "sh", subnet)
        await run.change(guest, f"restart its pods in their new subnet, {subnet}", move)
