"""What must hold between a site's nodes and its networks. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from ..core.findings import Finding
from .places import Place, Placed
from .rows import CONTROL_PLANE, Row, duplicates, mac_findings, parse_group
from .site import Cluster, Network

Values = Mapping[str, Placed]
_RANGES = {"omnia.pool": "the load balancer's pool", "omnia.dhcp_range": "the DHCP range"}
_HOLDERS = {"network.gateway": "the gateway", "omnia.oim": "the OIM"}
_NETWORKS = {"cluster.pod_cidr": "pod network", "cluster.service_cidr": "service network"}


@dataclass(frozen=True)
class Needs:
    """What a command depends on. A fault in anything else is only a warning."""

    node_counts: Sequence[int] | None = None
    macs: bool = False
    prefix: bool = False  # it writes static addresses, so the default prefix length would be used
    cni: bool = False
    group: str = CONTROL_PLANE  # whose nodes it works on


def judge(rows: Sequence[Row], values: Values, needs: Needs, vms: Collection[str] = ()) -> Iterator[Finding]:
    def ours(row: Row) -> bool:
        return row.role == CONTROL_PLANE or (row.role == needs.group and row.hostname in vms)

    nodes = list(filter(ours, rows))
    yield from duplicates(rows)
    yield from _group_names(nodes, needs)
    count = min(5, sum(row.role == CONTROL_PLANE for row in nodes)) + len(vms)
    yield from _cluster_networks(rows, nodes, values, count)
    if vip := values.get("cluster.vip"):
        yield from _vip_is_free(vip, rows, values)
    if nodes:
        yield from _subnet(nodes, values, needs)
    if needs.cni and "cluster.cni" not in values and (cni := values.get("omnia.cni")):
        message = f"Omnia's files ask for the pod network {cni.value}, which is not in the guest's disk."
        fix = (
            "Choose in site.yml's cluster.cni, or with --cni: `external` applies your own manifests, "
            "and `builtin` serves a cluster with no worker that Omnia provisions."
        )
        yield cni.place.finding(message, fix, expected=["builtin", "external"], found=cni.value)
    yield from mac_findings(rows, lambda row: needs.macs and row.role == needs.group and ours(row))


def node_count(count: int, place: Place, needs: Needs) -> Iterator[Finding]:
    allowed = list(needs.node_counts or (1, 3, 5))
    if count not in allowed:
        even = ", an even number" if count and count % 2 == 0 else ""
        message = f"The site lists {count or 'no'} control-plane nodes{even}."
        fix = f"List {' or '.join(map(str, allowed))} nodes of {CONTROL_PLANE}: etcd needs a majority."
        yield place.finding(message, fix, error=needs.node_counts is not None, expected=allowed, found=count)


def _group_names(nodes: Sequence[Row], needs: Needs) -> Iterator[Finding]:
    for name, row in {row.functional_group: row for row in reversed(nodes)}.items():
        parsed, place = parse_group(name), row.place("functional_group")
        if parsed.arch not in (None, "x86_64"):
            message = f"{name} asks for {parsed.arch}, but the guest is x86_64."
            fix = "Use a group that ends in _x86_64."
            needed = needs.node_counts is not None or row.role != CONTROL_PLANE
            yield place.finding(message, fix, error=needed, found=name)
        if parsed.os not in (None, "debian"):
            message = f"{name} names {parsed.os}, but these VMs will run the guest's Debian."
            fix = "Keep Omnia from provisioning these nodes itself. The name can stay."
            yield place.finding(message, fix, error=False, found=name)


def _vip_is_free(vip: Placed, rows: Sequence[Row], values: Values) -> Iterator[Finding]:
    text = str(vip.value)
    uses = [
        f"the address of {row.hostname} ({row.place('address')})" for row in rows if row.address == vip.value
    ]
    uses += [
        f"the BMC of {row.hostname} ({row.place('bmc_address')})" for row in rows if row.bmc_address == text
    ]
    for key, name in _HOLDERS.items():
        if key in values and values[key].value == vip.value:
            uses.append(f"the address of {name} ({values[key].place})")
    for key, name in _RANGES.items():
        if key in values and values[key].value[0] <= vip.value <= values[key].value[1]:
            uses.append(f"within {name} ({values[key].place})")
    if uses:
        message = f"The VIP {text} is in use: it is {' and '.join(uses[:3])}."
        yield vip.place.finding(message, "Choose a free address in the nodes' subnet.", found=text)


def _subnet(nodes: Sequence[Row], values: Values, needs: Needs) -> Iterator[Finding]:
    """VRRP moves the VIP within one subnet, so that must hold every control-plane node."""
    stated, vip = values.get("network.prefix"), values.get("cluster.vip")
    static = not ("network.dhcp" in values and values["network.dhcp"].value)
    certain = bool(stated) or (needs.prefix and static)
    length = stated.value if stated else Network.model_fields["prefix"].default
    blocks = [IPv4Network((row.address, length), strict=False) for row in nodes[:100]]
    subnet = next((block for block in blocks if vip and vip.value in block), max(blocks, key=blocks.count))
    wider = "" if stated else " If the subnet is wider than /24, set network.prefix or --prefix."

    def check(what: str, address: IPv4Address, place: Place, error: bool) -> Iterator[Finding]:
        fix = f"Use an address from {subnet[1]} to {subnet[-2]}.{wider}"
        if address not in subnet:
            message = f"{what} {address} is outside the control plane's subnet, {subnet}."
        elif address in (subnet[0], subnet[-1]):
            message = f"{what} {address} is the first or last address of {subnet}, which no host can have."
        else:
            return
        yield place.finding(message, fix, error=error, expected=str(subnet), found=str(address))

    for row in nodes[:100]:
        yield from check(f"{row.hostname}'s address", row.address, row.place("address"), certain)
    if vip:
        # With no prefix length stated, only an address that no usual subnet could hold is surely wrong.
        far = vip.value not in subnet.supernet(new_prefix=min(length, 16))
        yield from check("The VIP", vip.value, vip.place, certain or far)
    if gateway := values.get("network.gateway"):
        yield from check("The gateway", gateway.value, gateway.place, needs.prefix and static)
    for row in nodes[:100]:
        for key, name in _HOLDERS.items():
            if key in values and values[key].value == row.address:
                message = f"{row.address} is also the address of {name} ({values[key].place})."
                yield row.place("address").finding(message, "Give the node its own.", node=row.hostname)
        for key, name in _RANGES.items():
            if key in values and values[key].value[0] <= row.address <= values[key].value[1]:
                message = f"{row.address} is within {name} ({values[key].place}), and may be given out."
                yield row.place("address").finding(
                    message, "Move one of them.", error=False, node=row.hostname
                )


def _cluster_networks(
    rows: Sequence[Row], nodes: Sequence[Row], values: Values, count: int
) -> Iterator[Finding]:
    if not any(key.startswith("cluster.") for key in values):
        return
    pods, services = networks = [
        values.get(key) or Placed(Cluster.model_fields[key.partition(".")[2]].default, Place(key))
        for key in _NETWORKS
    ]
    if pods.value.overlaps(services.value):
        message = f"The pod network {pods.value} overlaps the service network {services.value}."
        place = (pods if "cluster.pod_cidr" in values else services).place
        yield place.finding(message, "Give them separate ranges.", found=str(pods.value))
    for name, network in zip(_NETWORKS.values(), networks, strict=True):
        if taken := _first_within(network.value, rows, nodes, values):
            message = f"The {name} {network.value} overlaps {taken}."
            fix = f"Give the {name} a range that the site uses nowhere else."
            yield network.place.finding(message, fix, found=str(network.value))
    # Each node takes a /24. The other bounds are kubeadm's.
    longest = 24 - (max(count, 1) - 1).bit_length()
    for name, network, low, high in (("pod", pods, 8, longest), ("service", services, 12, 28)):
        if not low <= network.value.prefixlen <= high:
            size = "large" if network.value.prefixlen < low else "small"
            message = f"The {name} network {network.value} is too {size}."
            fix = f"Use a prefix length from {low} to {high}."
            yield network.place.finding(message, fix, found=str(network.value))


def _first_within(
    block: IPv4Network, rows: Sequence[Row], nodes: Sequence[Row], values: Values
) -> str | None:
    if row := next((row for row in rows if row.address in block), None):
        return f"the admin network: it holds {row.hostname}'s address, {row.address}"
    if nodes and (prefix := values.get("network.prefix")):
        subnet = IPv4Network((nodes[0].address, prefix.value), strict=False)
        if subnet.overlaps(block):
            return f"the admin network, {subnet}"
    for key, name in (_HOLDERS | {"cluster.vip": "the VIP"}).items():
        if key in values and values[key].value in block:
            return f"the address of {name}, {values[key].value}"
    for key, name in _RANGES.items():
        if key in values and values[key].value[0] <= block[-1] and block[0] <= values[key].value[1]:
            return f"{name} ({values[key].place})"
    return None
