"""Config drives, version 2: the OpenStack layout, which Nutanix AHV also uses."""

import json
from collections.abc import Mapping
from ipaddress import IPv4Interface, IPv4Network
from typing import Any

from ..core.documents import dump_yaml
from . import iso

LABEL = "config-2"
USER_DATA = "openstack/latest/user_data"
META_DATA = "openstack/latest/meta_data.json"
NETWORK_DATA = "openstack/latest/network_data.json"


def image(
    instance_id: str, hostname: str | None, user_data: Mapping[str, Any], network: Mapping[str, Any]
) -> bytes:
    """Takes what a NoCloud seed takes: `network` is in cloud-init's version 2."""
    contents = {
        # cloud-init ignores the whole drive if this file or its uuid is missing.
        META_DATA: json.dumps({"uuid": instance_id} | _named(hostname)),
        # With no links cloud-init renders nothing. With no file it would ask for DHCP.
        NETWORK_DATA: json.dumps(network_data(network)),
        USER_DATA: user_data_text(hostname, user_data),
    }
    return iso.image(LABEL, contents)


def user_data_text(hostname: str | None, user_data: Mapping[str, Any]) -> str:
    """It names the host itself, so that it is enough on a drive that a platform makes from it."""
    return "#cloud-config\n" + dump_yaml({**_named(hostname), **user_data})


def _named(hostname: str | None) -> dict[str, str]:
    return {"hostname": hostname} if hostname else {}


def user_data_only(drive: bytes) -> bytes:
    """The least that AHV makes of this drive's user data: no metadata, and no network settings."""
    return iso.image(LABEL, {USER_DATA: iso.contents(drive)[USER_DATA]})


def network_data(network: Mapping[str, Any]) -> dict[str, Any]:
    links, networks, services = [], [], []
    for key, nic in network.get("ethernets", {}).items():
        # `name` is cloud-init's addition to the format.
        link = {"id": key, "name": nic.get("set-name", key), "type": "phy"}
        link["ethernet_mac_address"] = nic["match"]["macaddress"]
        links.append(link | ({"mtu": nic["mtu"]} if "mtu" in nic else {}))
        own: list[dict[str, Any]] = [{"type": "ipv4_dhcp"}] if nic.get("dhcp4") else []
        for address in map(IPv4Interface, nic.get("addresses", [])):
            own.append({"type": "ipv4", "ip_address": str(address.ip), "netmask": str(address.netmask)})
        if own:
            own[0]["routes"] = [
                _route(IPv4Network(each["to"]), each["via"]) for each in nic.get("routes", [])
            ]
        networks += [{"id": f"{key}-{number}", "link": key, **each} for number, each in enumerate(own)]
        servers = nic.get("nameservers", {}).get("addresses", [])
        services += [{"type": "dns", "address": server} for server in servers]
    return {"links": links, "networks": networks, "services": services}


def _route(to: IPv4Network, via: str) -> dict[str, str]:
    return {"network": str(to.network_address), "netmask": str(to.netmask), "gateway": via}
