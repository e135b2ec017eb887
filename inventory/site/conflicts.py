"""Keys of a site that are each valid, and do not fit together. Pure."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from ...core.documents.slips import Keys, Slip
from . import Site
from .network import USUAL_MTU


def conflicts(site: Site) -> Iterator[Slip]:
    if site.omnia.authorized_keys and not site.omnia.address:
        fix = "Set omnia.address to the OIM's admin address, or give Omnia's network_spec.yml."
        yield ("omnia", "authorized_keys"), "Root may log in from one address alone, and none is known.", fix
    if (share := site.omnia.share) and f"{share.mount_point}/".startswith(f"/home/{site.ssh.user}/"):
        yield ("omnia", "share"), "A share there would hide the user's keys.", "Name another mount_point."
    yield from _hostnames(site)
    yield from _links(site)
    yield from _subnets(site)


def _hostnames(site: Site) -> Iterator[Slip]:
    network, names = site.network, [*(node.hostname for node in site.nodes), *site.vms]
    used: list[Keys] = [("cluster", "labels_by_node", name) for name in site.cluster.labels_by_node]
    used += [
        ("network", "nics", nic, "nodes", name) for nic in network.nics for name in network.nics[nic].nodes
    ]
    if network.bond:
        used += [("network", "bond", "macs", name) for name in network.bond.macs]
        if lacking := [name for name in names if name not in network.bond.macs]:
            yield ("network", "bond", "macs"), f"The bond has no NIC for {lacking[0]}.", "List every node."
    for at in used:
        # Labels are the control plane's alone.
        if at[-1] not in names or (at[1] == "labels_by_node" and at[-1] in site.vms):
            yield (
                at,
                f"{at[-1]} is not a control-plane node.",
                f"Name one of: {', '.join(names[: len(site.nodes)])}.",
            )


def _links(site: Site) -> Iterator[Slip]:
    network = site.network
    claims: list[tuple[Keys, str]] = []
    for name, macs in network.bond.macs.items() if network.bond else ():
        claims += [(("network", "bond", "macs", name), f"The MAC {mac}") for mac in macs]
    for name, nic in network.nics.items():
        at: Keys = ("network", "nics", name)
        claims += [((*at, "vlan"), f"The VLAN {nic.vlan}")] if nic.vlan else []
        for node, port in nic.nodes.items():
            claims += [((*at, "nodes", node), f"The MAC {port.mac}")] if port.mac else []
            claims += [((*at, "nodes", node), f"The address {port.address}")] if port.address else []
        if not all(port.mac for port in nic.nodes.values()) and (nic.mtu or 0) > (network.mtu or USUAL_MTU):
            yield (*at, "mtu"), "A VLAN's MTU cannot exceed that of its NIC.", "Raise network.mtu too."
    claims += [(("network", "routes", at), f"A route to {each.to}") for at, each in enumerate(network.routes)]
    taken = {
        f"The VLAN {network.vlan}",
        *(f"The MAC {node.mac}" for node in (*site.nodes, *site.worker_nodes)),
    }
    for at, claim in claims:
        if claim in taken:
            yield at, f"{claim} is given twice.", "Keep one of the two."
        taken.add(claim)


def _subnets(site: Site) -> Iterator[Slip]:
    network, cluster = site.network, site.cluster
    admin = IPv4Network((site.nodes[0].address, network.prefix), strict=False)
    taken = {"the pod network": cluster.pod_cidr, "the service network": cluster.service_cidr}
    taken["the admin network"] = admin
    further: list[IPv4Network] = []
    for name, nic in network.nics.items():
        held = {IPv4Network((p.address, nic.prefix), strict=False) for p in nic.nodes.values() if p.address}
        for other, block in taken.items():
            if any(subnet.overlaps(block) for subnet in held):
                yield (
                    ("network", "nics", name),
                    f"Its subnet overlaps {other}, {block}.",
                    "Use another subnet.",
                )
        further += held if len(held) == 1 and len(nic.nodes) == len(site.nodes) + len(site.vms) else ()
        taken |= {f"the NIC {name}": subnet for subnet in held}
    # With DHCP, or no prefix stated, the admin subnet is not known here.
    known = not network.dhcp and "prefix" in network.model_fields_set
    for index, route in enumerate(network.routes):
        at: Keys = ("network", "routes", index)
        for other, block in taken.items():
            if route.to.subnet_of(block):
                yield (*at, "to"), f"{route.to} lies within {other}, {block}.", "Remove this route."
        if known and not any(route.via in subnet for subnet in (admin, *further)):
            message = f"The router {route.via} is in no subnet that all the nodes have."
            yield (*at, "via"), message, f"Use an address in {admin}, or in a subnet of network.nics."
