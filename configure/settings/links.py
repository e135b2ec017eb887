"""A node's addresses, routes and NICs."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any

from ...core import wait
from ...core.documents import Model
from ...core.findings import Failure
from ...inventory import networkd
from ...inventory.site import Network
from ...inventory.site.network import USUAL_MTU
from ..guests.guest import Guest
from ..guests.report import refusal
from ..onguest import network, settings
from ..ssh.remote import File
from .part import Edit, Files, Part, Reading, Target, Values, by_path

_NAMES = ("prefix", "dhcp", "gateway", "mtu", "routes", "nics", "vlan", "bond")


class Link(Model):
    name: str
    mac: str
    mtu: int
    vlan: int | None
    bond_mode: str | None
    parent: str | None
    master: str | None
    addresses: dict[str, bool]  # whether each came by DHCP
    file: str | None  # the one by which networkd manages it
    dns: list[str]
    search: list[str]
    leased_dns: list[str]


class NetworkState(Model):
    links: list[Link]
    routes: list[dict[str, str]]
    dns: list[str]
    search: list[str]

    def holding(self, address: str) -> tuple[Link, str] | None:
        held = ((link, each) for link in self.links for each in link.addresses)
        return next(((link, each) for link, each in held if each.startswith(f"{address}/")), None)

    def under(self, link: Link) -> Link:
        """The NIC or bond that carries a VLAN."""
        return next((each for each in self.links if link.vlan and each.name == link.parent), link)

    def resolver(self, admin: Link) -> tuple[list[str], list[str]]:
        """The name servers and search domains that are the site's to say: not DHCP's, nor another NIC's."""
        others = [link for link in self.links if link is not admin]
        given = {*admin.leased_dns, *(each for link in others for each in (*link.dns, *link.search))}
        return [each for each in self.dns if each not in given], [e for e in self.search if e not in given]


async def observe(guest: Guest) -> tuple[NetworkState, Link, str]:
    """The state, the admin link, and the node's address with its prefix."""

    async def look() -> tuple[NetworkState, Link, str] | None:
        state = NetworkState(**await guest.remote.call(settings.network_state))
        return (state, *held) if (held := state.holding(guest.address)) else None

    # The address is gone for a moment while networkd takes a new file.
    if found := await wait.until_async(look, timeout=guest.pace.request, interval=guest.pace.poll):
        return found
    raise Failure(
        refusal(f"No NIC has {guest.address}.", "Run `omnia-guest validate`.", "address", guest.hostname)
    )


async def _read(target: Target) -> Reading:
    guest, site = target.guest, target.run.site.network
    state, admin, address = await observe(guest)
    old, new = _observed(state, admin, address, site, guest), _stated(site, guest.hostname)
    managed = {name for name in _NAMES if f"network.{name}" in target.managed}
    if (new if "dhcp" in managed else old)["dhcp"]:
        old["prefix"] = new["prefix"]
    # What the site says nothing of stays as the guest has it.
    kept = {name: old[name] for name in ("prefix", "dhcp", "gateway", "routes") if name not in managed}
    if "mtu" not in managed and admin.mtu != USUAL_MTU:
        kept["mtu"] = admin.mtu
    merged = site.model_copy(update={name: getattr(Network.model_validate(kept), name) for name in kept})
    mac = guest.node.mac or state.under(admin).mac
    wanted = networkd.links(merged, guest.node.model_copy(update={"mac": mac}))
    there = await guest.remote.call(
        settings.read_matching, [f"{networkd.PREFIX}*.{kind}" for kind in ("network", "netdev")]
    )
    # A plain seed has no MTU, route or NIC, so one that is there without our files ends at the next boot.
    stale = there != wanted and bool(there or site.routes or (site.mtu or USUAL_MTU) != USUAL_MTU)

    def edit() -> Edit:
        texts = wanted if there else wanted | networkd.resolver(*state.resolver(admin))
        files = by_path(*(File(path, text) for path, text in texts.items()), absent=there)
        sizes = _sizes(state, admin, merged, guest.hostname)
        forth = _activation(files, there, wanted, sizes)
        back = _activation(
            files, wanted, there, {link.name: link.mtu for link in state.links if link.name in sizes}
        )
        return Edit(files, forth, back, prove=lambda: _frames_pass(target), interrupts=True, cuts_off=True)

    keyed = ({f"network.{name}": value for name, value in each.items()} for each in (old, new))
    return Reading(
        next(keyed),
        next(keyed),
        edit,
        stale,
        obstacle=_obstacle(state, admin, old, new) or _stray_router(merged, guest, address),
    )


def _stated(site: Network, hostname: str) -> Values:
    nics = {}
    for name, nic in site.nics.items():
        if port := nic.nodes.get(hostname):
            address = f"{port.address}/{nic.prefix}" if port.address else "dhcp"
            nics[name] = _set({"address": address, "mac": port.mac, "vlan": nic.vlan, "mtu": nic.mtu})
    return {
        **site.model_dump(mode="json", include={"prefix", "dhcp", "gateway", "vlan"}),
        "mtu": site.mtu or USUAL_MTU,
        "routes": _sorted(site.model_dump(mode="json")["routes"]),
        "nics": nics,
        "bond": site.bond and {"mode": site.bond.mode, "macs": sorted(site.bond.macs.get(hostname, []))},
    }


def _observed(state: NetworkState, admin: Link, address: str, site: Network, guest: Guest) -> Values:
    default = [each for each in state.routes if each["to"] == "default" and each["link"] == admin.name]
    gateways = [
        each["via"] for each in default if each["source"] != "dhcp" or each["via"] == str(site.gateway)
    ]
    further = {
        link.file.removeprefix(networkd.NIC_PREFIX).removesuffix(".network"): link
        for link in state.links
        if link.file and link.file.startswith(networkd.NIC_PREFIX) and ".trunk." not in link.file
    }
    ours = {admin.name, *(link.name for link in further.values())}
    static = [each for each in state.routes if each["source"] == "static" and each["link"] in ours]
    carrier = state.under(admin)
    members = sorted(link.mac for link in state.links if link.master == carrier.name)
    return {
        "prefix": int(address.partition("/")[2]),
        "dhcp": admin.addresses[address],
        "gateway": next(iter(gateways), None),
        "vlan": admin.vlan,
        "mtu": admin.mtu,
        "routes": _sorted(
            [{"to": str(IPv4Network(e["to"])), "via": e["via"]} for e in static if e["to"] != "default"]
        ),
        "nics": {name: _nic(link, carrier, state, site, name) for name, link in further.items()},
        "bond": carrier.bond_mode
        and {
            "mode": carrier.bond_mode,
            "macs": [mac for mac in members if mac != (guest.node.mac or carrier.mac)],
        },
    }


def _nic(link: Link, carrier: Link, state: NetworkState, site: Network, name: str) -> Values:
    static = [address for address, leased in link.addresses.items() if not leased]
    own, sized = state.under(link), name in site.nics and site.nics[name].mtu
    about = {"mac": own.name != carrier.name and own.mac, "vlan": link.vlan, "mtu": sized and link.mtu}
    return _set({"address": next(iter(static), "dhcp"), **about})


def _set(values: Values) -> Values:
    return {name: value for name, value in values.items() if value}


def _sorted(routes: list[dict[str, str]]) -> list[dict[str, str]]:
    return sorted(routes, key=lambda route: route["to"])


def _obstacle(state: NetworkState, admin: Link, old: Values, new: Values) -> tuple[str, str] | None:
    if not admin.file:
        return (
            f"systemd-networkd does not manage {admin.name}.",
            "Start it again: the disk's network relies on it.",
        )
    for name in ("vlan", "bond"):
        if old[name] and not new[name]:
            return (
                f"Its address is on a {name} that the site does not name.",
                f"Set network.{name} as the guest has it.",
            )
    macs = {link.mac for link in state.links}
    for name, nic in new["nics"].items():
        if nic.get("mac", admin.mac) not in macs:
            return f"It has no NIC with {nic['mac']}, the MAC of {name}.", "Have the VM's owner add that NIC."
    return None


def _stray_router(site: Network, guest: Guest, address: str) -> tuple[str, str] | None:
    admin = IPv4Network(address if site.dhcp else (guest.address, site.prefix), strict=False)
    ports = ((nic.nodes.get(guest.hostname), nic.prefix) for nic in site.nics.values())
    subnets = [
        admin,
        *(IPv4Network((port.address, size), strict=False) for port, size in ports if port and port.address),
    ]
    for router, among in [(site.gateway, [admin]), *((route.via, subnets) for route in site.routes)]:
        if router and not any(router in subnet for subnet in among):
            return (
                f"The router {router} is in none of its subnets.",
                f"Use an address in {' or '.join(map(str, among))}.",
            )
    return None


def _sizes(state: NetworkState, admin: Link, site: Network, hostname: str) -> dict[str, int]:
    """The MTU of each link that is there already, with a NIC before its VLAN."""
    own, carrier = site.mtu or USUAL_MTU, state.under(admin)
    sizes = {carrier.name: own, admin.name: own}
    for nic in site.nics.values():
        if port := nic.nodes.get(hostname):
            held = [
                link for link in state.links if link.mac == port.mac or (nic.vlan and link.vlan == nic.vlan)
            ]
            sizes |= {link.name: nic.mtu or (USUAL_MTU if port.mac else own) for link in held}
    return sizes


def _activation(
    files: Files, before: Mapping[str, Any], after: Mapping[str, Any], sizes: dict[str, int]
) -> str:
    """networkd neither deletes a VLAN whose file is gone, nor resets an MTU."""
    had, has = ({*re.findall(r"(?m)^Name=(vlan\d+)$", "".join(each.values()))} for each in (before, after))
    lines = [f"ip link set dev {name} mtu {mtu}" for name, mtu in sizes.items()]
    lines += ["networkctl reload", *(f"ip link delete {name} || :" for name in sorted(had - has))]
    return "\n".join(lines + ["systemctl restart systemd-resolved"] * (networkd.RESOLVER in files))


async def _frames_pass(target: Target) -> None:
    """A login is made of small packets, and passes a switch that drops large ones."""
    guest, probe = target.guest, target.run.pace.probe
    _, admin, _ = await observe(guest)
    for peer in (each for each in target.run.cluster_guests if each is not guest):
        size = min(admin.mtu, peer.nic.mtu)
        if 0 < await guest.remote.call(network.largest_echo, peer.address, [84, size], probe) < size:
            message = f"{peer.hostname} answers its small packets, and not those of {size} bytes."
            message += " A node that took this MTU before keeps it."
            raise Failure(refusal(message, "", "network.mtu", guest.hostname))


LINKS = Part("set up its network", tuple(f"network.{name}" for name in _NAMES), _read, seeded=True)
