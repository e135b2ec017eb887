"""Config drives, version 2: the OpenStack layout, which Nutanix AHV also uses."""

import io
import json
from collections.abc import Mapping
from ipaddress import IPv4Interface, IPv4Network
from typing import Any

import pycdlib

from ..core.documents import dump_yaml
from . import iso

LABEL = "config-2"
USER_DATA = "openstack/latest/user_data"


def image(instance_id: str, hostname: str, user_data: Mapping[str, Any], network: Mapping[str, Any]) -> bytes:
    """Takes what a NoCloud seed takes: `network` is in cloud-init's version 2."""
    contents = {
        # cloud-init ignores the whole drive if this file or its uuid is missing.
        "openstack/latest/meta_data.json": json.dumps({"uuid": instance_id, "hostname": hostname}),
        "openstack/latest/network_data.json": json.dumps(network_data(network)),
        USER_DATA: user_data_text(hostname, user_data),
    }
    return iso.image(LABEL, contents)


def user_data_text(hostname: str, user_data: Mapping[str, Any]) -> str:
    """It names the host itself, so that it is enough on a drive that a platform makes from it."""
    return "#cloud-config\n" + dump_yaml({"hostname": hostname, **user_data})


def user_data_only(drive: bytes) -> bytes:
    """The least that AHV makes of this drive's user data: no metadata, and no network settings."""
    source, text = pycdlib.PyCdlib(), io.BytesIO()
    source.open_fp(io.BytesIO(drive))
    source.get_file_from_iso_fp(text, rr_path=f"/{USER_DATA}")
    source.close()
    return iso.image(LABEL, {USER_DATA: text.getvalue().decode()})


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
