"""The site's keys that a node's seed holds, and what to say when they change."""

import json
from collections.abc import Iterator
from ipaddress import IPv4Interface
from pathlib import Path
from typing import Any

from pycdlib.pycdlibexception import PyCdlibException
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..core.findings import Finding, Severity, Stage
from ..inventory.login_keys import described
from ..inventory.site import Node, Site
from ..inventory.site.kinds import Kind, declarations
from . import configdrive, iso

Settings = dict[str, Any]  # by dotted key, as JSON. One that is absent is not known.
HOSTNAME, ADDRESS, MAC = "nodes.hostname", "nodes.address", "nodes.mac"
_FORMAT, _KEYS = "--format", "ssh.authorized_keys"
_WAYS = {
    Kind.APPLIED: "`omnia-guest configure` applies {} to a running node.",
    Kind.SEED_ONLY: "For {}, the VM must be created again from the disk, with this seed.",
    Kind.FIXED: "{} cannot change once a node has joined: set it back, or start again on new VMs.",
}


def of_node(site: Site, node: Node, keys: list[str], format: str) -> Settings:
    network, name = site.network.model_dump(mode="json"), node.hostname
    # Without the other nodes' shares, and without hostnames, so that a rename is no change of network.
    if bond := network["bond"]:
        bond["macs"] = bond["macs"].get(name)
    network["nics"] = {
        label: nic | port for label, nic in network["nics"].items() if (port := nic.pop("nodes").get(name))
    }
    if site.network.dhcp:
        network["prefix"] = None
    return {
        **{f"nodes.{key}": value for key, value in node.model_dump(mode="json").items()},
        **{f"network.{key}": value for key, value in network.items()},
        "ssh.user": site.ssh.user,
        _KEYS: [described(key) for key in keys],
        _FORMAT: format,
    }


def in_iso(path: Path) -> tuple[str | None, Settings]:
    """A seed's instance id, and its settings as far as they can be read: version 0.1.0 kept no record."""
    try:
        return _read(iso.contents(path.read_bytes()))
    except (OSError, PyCdlibException, YAMLError, ValueError, LookupError, TypeError):
        return None, {}


def _read(contents: dict[str, str]) -> tuple[str, Settings]:
    load = YAML(typ="safe").load
    if "meta-data" in contents:
        meta, user_data = load(contents["meta-data"]), load(contents["user-data"])
        instance_id, found = meta["instance-id"], {_FORMAT: "nocloud", HOSTNAME: meta["local-hostname"]}
        network = configdrive.network_data(load(contents["network-config"]))
    else:
        meta, user_data = json.loads(contents[configdrive.META_DATA]), load(contents[configdrive.USER_DATA])
        instance_id, found = meta["uuid"], {_FORMAT: "configdrive", HOSTNAME: meta["hostname"]}
        network = json.loads(contents[configdrive.NETWORK_DATA])
    (user,) = user_data["users"]
    found |= {"ssh.user": user["name"], _KEYS: [described(key) for key in user["ssh_authorized_keys"]]}
    found["network.ntp"] = user_data.get("ntp", {}).get("servers", [])
    return instance_id, found | (_rendered(network) if network["links"] else {})


def _rendered(network: dict[str, Any]) -> Settings:
    (link,), (subnet,) = network["links"], network["networks"]
    found: Settings = {
        MAC: link["ethernet_mac_address"],
        "network.dhcp": subnet["type"] == "ipv4_dhcp",
        "network.gateway": next((route["gateway"] for route in subnet["routes"]), None),
        "network.dns": [service["address"] for service in network["services"]],
    }
    if "ip_address" in subnet:
        address = IPv4Interface(f"{subnet['ip_address']}/{subnet['netmask']}")
        found |= {ADDRESS: str(address.ip), "network.prefix": address.network.prefixlen}
    # With any of these, cloud-init would have been given no link.
    return found | {f"network.{key}": None for key in ("mtu", "vlan", "bond", "nics", "routes", "search")}


def changes(site: Site, before: Settings, now: Settings) -> Iterator[Finding]:
    changed = [key for key in now if key in before and (before[key] or None) != (now[key] or None)]
    if not changed:
        return
    kinds = {key: declared.kind for key, declared, _ in declarations(Site)} | {_FORMAT: Kind.SEED_ONLY}
    if site.cluster.node_names == "hostname":
        kinds[HOSTNAME] = Kind.FIXED
    told = "; ".join(f"{key} from {_words(before[key])} to {_words(now[key])}" for key in changed)
    message = (
        f"The seed changed: {told}. The node keeps its identity, and cloud-init applies a seed once, "
        "so this ISO serves only a VM that has not booted."
    )
    ways = [
        way.format(", ".join(keys))
        for kind, way in _WAYS.items()
        if (keys := [key for key in changed if kinds[key] == kind])
    ]
    ways += ["If no key logs in any more, run `omnia-guest seed --rescue`."] * (_KEYS in changed)
    field = changed[0] if len(changed) == 1 else "seed"
    yield Finding(Stage.INPUT, message, " ".join(ways), Severity.WARNING, node=now[HOSTNAME], field=field)


def _words(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict) and value:
        return "{" + ", ".join(f"{key}: {_words(each)}" for key, each in value.items() if each) + "}"
    if isinstance(value, list) and value:
        return "[" + ", ".join(map(_words, value)) + "]"
    return str(value or "none")
