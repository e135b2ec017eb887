"""A node's network as the files of systemd-networkd and -resolved, for seeds and `configure`. Pure."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network

from .site import Network, Node

# Before cloud-init's 10-, for the first file that matches a link is the only one used.
PREFIX = "/etc/systemd/network/05-omnia-guest-"
NIC_PREFIX = f"{PREFIX}nic-"
RESOLVER = "/etc/systemd/resolved.conf.d/50-omnia-guest.conf"
BOND = "bond0"
HEADER = "# Written by omnia-guest from site.yml. `configure` undoes changes made here.\n"
_Keys = Mapping[str, object]
_Sections = dict[str, _Keys]
# A further NIC must not take over the default route, the name servers or the clock.
_ADDRESS_ONLY = dict.fromkeys(("UseGateway", "UseRoutes", "UseDNS", "UseNTP", "UseHostname"), "no")


def vlan_name(tag: int) -> str:
    return f"vlan{tag}"


def resolver(dns: Sequence[object], search: Sequence[str]) -> dict[str, str]:
    """Apart from the links, so that a change of name servers never takes an address down."""
    return {RESOLVER: _text({"Resolve": {"DNS": " ".join(map(str, dns)), "Domains": " ".join(search)}})}


def links(network: Network, node: Node) -> dict[str, str]:
    """By path. The node must have its MAC."""
    nics = {name: (nic, port) for name, nic in network.nics.items() if (port := nic.nodes.get(node.hostname))}
    files: dict[str, str] = {}
    routes: _Sections = {
        f"Route {each.to}": {"Destination": each.to, "Gateway": each.via} for each in network.routes
    }

    def onlink(address: IPv4Address | None, prefix: int) -> _Sections:
        subnet = IPv4Network((address, prefix), strict=False) if address else ()
        return {key: routes.pop(key) for key in list(routes) if routes[key]["Gateway"] in subnet}

    for name, (nic, port) in nics.items():
        own = _addressed(port.address, nic.prefix) | onlink(port.address, nic.prefix)
        own |= {} if port.address else {"DHCPv4": _ADDRESS_ONLY}
        own |= {"Link": {"MTUBytes": nic.mtu, "RequiredForOnline": "no"}}
        files |= _stack(f"{NIC_PREFIX}{name}", _by_mac(port.mac) if port.mac else None, nic.vlan, [], own)

    match = _by_mac(node.mac)
    if bond := network.bond:
        members = _by_mac(node.mac, *bond.macs.get(node.hostname, []))
        files[f"{PREFIX}members.network"] = _text({"Match": members, "Network": {"Bond": BOND}})
        device = {"Name": BOND, "Kind": "bond", "MACAddress": node.mac}
        settings = {"Mode": bond.mode, "MIIMonitorSec": "100ms"}
        files[f"{PREFIX}{BOND}.netdev"] = _text({"NetDev": device, "Bond": settings})
        match = {"Name": BOND}
    own = _addressed(None if network.dhcp else node.address, network.prefix) | routes
    own |= {"Route": {"Gateway": network.gateway}, "Link": {"MTUBytes": network.mtu}}
    riders = [nic.vlan for nic, port in nics.values() if nic.vlan and not port.mac]
    return files | _stack(f"{PREFIX}admin", match, network.vlan, riders, own)


def _stack(
    stem: str, link: _Keys | None, tag: int | None, riders: list[int], own: _Sections
) -> dict[str, str]:
    """`own` goes on the link, or on its VLAN if there is a tag. `riders` are the link's other VLANs."""
    carried = {f"Network {each}": {"VLAN": vlan_name(each)} for each in [tag, *riders] if each}
    if link and not tag:
        return {f"{stem}.network": _text({"Match": link} | own | carried)}
    assert tag
    name = vlan_name(tag)
    files = {
        f"{stem}.netdev": _text({"NetDev": {"Name": name, "Kind": "vlan"}, "VLAN": {"Id": tag}}),
        f"{stem}.network": _text({"Match": {"Name": name}} | own),
    }
    if link:
        bare: _Sections = {
            "Link": {**own["Link"], "RequiredForOnline": "no"},
            "Network": {"LinkLocalAddressing": "no"},
        }
        files[f"{stem}.trunk.network"] = _text({"Match": link} | bare | carried)
    return files


def _by_mac(*macs: str | None) -> _Keys:
    """A bond and a VLAN have their NIC's MAC too."""
    return {"MACAddress": " ".join(map(str, macs)), "Kind": "!bond vlan bridge"}


def _addressed(address: IPv4Address | None, prefix: int) -> _Sections:
    return {"Network": {"Address": f"{address}/{prefix}"} if address else {"DHCP": "ipv4"}}


def _text(sections: _Sections) -> str:
    """A section's name ends at a space, so that it can come more than once."""
    text = HEADER
    for name, keys in sections.items():
        if lines := "".join(f"{key}={value}\n" for key, value in keys.items() if value is not None):
            text += f"\n[{name.split()[0]}]\n{lines}"
    return text
