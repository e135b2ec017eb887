"""The NICs that a site's VMs need, and the traffic that must pass. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...core.secrets import Url
from ...inventory.site import Network, Node, Site


@dataclass(frozen=True)
class Nic:
    mac: str | None
    network: str | None = None  # a name of `network.nics`, or else the admin network
    mtu: int | None = None
    vlans: tuple[int, ...] = ()  # the tags that the guest sets itself


def nics(network: Network, node: Node) -> list[Nic]:
    """The admin NIC comes first."""
    further = {
        name: (nic, port) for name, nic in network.nics.items() if (port := nic.nodes.get(node.hostname))
    }
    tags = _tags(network.vlan, *(nic.vlan for nic, port in further.values() if not port.mac))
    bonded = network.bond.macs.get(node.hostname, []) if network.bond else []
    return [Nic(mac, None, network.mtu, tags) for mac in (node.mac, *bonded)] + [
        Nic(port.mac, name, nic.mtu, _tags(nic.vlan)) for name, (nic, port) in further.items() if port.mac
    ]


def _tags(*tags: int | None) -> tuple[int, ...]:
    return tuple(tag for tag in tags if tag)


def outbound(site: Site) -> Iterator[tuple[str, str, str]]:
    """To where, on which ports, and for what. Of a URL only the host and the port are taken."""
    network, images = site.network, site.images
    unnamed = "those that DHCP names" if network.dhcp else "none named yet"
    yield ", ".join(map(str, network.dns)) or f"name servers: {unnamed}", "UDP and TCP 53", "DNS"
    yield ", ".join(network.ntp) or f"time servers: {unnamed}", "UDP 123", "NTP"
    own = [
        images.repository and f"https://{images.repository}",
        images.mirror,
        *(m.url for m in images.mirrors),
    ]
    for url in filter(None, own):
        yield *_place(Url(url)), "image registry"
    if site.proxy:
        yield *_place(site.proxy.url), "proxy, for image pulls"
    elif not images.mirror:
        yield "the registries that add-ons and workloads name", "TCP 443", "image registry"
    if share := site.omnia.share:
        options = dict(option.partition("=")[::2] for option in share.options.split(","))
        ports = f"TCP {options.get('port', 2049)}"
        if not options.get("nfsvers", options.get("vers", "")).startswith("4"):
            ports += "; for NFS 3 also TCP and UDP 111, and the ports of mountd and lockd"
        yield share.source.partition(":")[0], ports, "NFS share"
    if site.cluster.oidc:
        yield *_place(Url(site.cluster.oidc.issuer_url)), "OIDC issuer"


def _place(url: Url) -> tuple[str, str]:
    return url.host, f"TCP {url.port}"
