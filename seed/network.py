"""How a seed gives a node its network."""

from dataclasses import dataclass

from ..core.findings import Failure, Finding, Stage
from ..inventory import networkd
from ..inventory.site import Network, Node

DISABLED = {"config": "disabled"}
_NIC = "admin0"
# udev, networkd and resolved have all started by the time that cloud-init writes files.
_TAKE_UP = [
    ["udevadm", "control", "--reload"],
    ["udevadm", "trigger", "--action=add", "--subsystem-match=net", "--settle"],
    ["systemctl", "reload-or-restart", "systemd-resolved.service"],
    ["networkctl", "reload"],
]


@dataclass(frozen=True)
class Seeded:
    config: dict[str, object]  # for cloud-init to render, in its version 2
    user_data: dict[str, object]
    pasted: dict[str, object]  # the user data for a drive that the platform makes, which has no `config`


def for_node(network: Network, node: Node) -> Seeded:
    if node.mac is None:
        message = "A seed finds the admin NIC by its MAC address, and this node has none."
        raise Failure(Finding(Stage.INPUT, message, "Add its `mac`.", node=node.hostname, field="mac"))
    # cloud-init renames the NIC only while the seed is attached, and keepalived depends on that name.
    link = f"[Match]\nPermanentMACAddress={node.mac}\n\n[Link]\nName={_NIC}\n"
    files = {f"/etc/systemd/network/10-{_NIC}.link": link}
    if not any((network.mtu, network.vlan, network.bond, network.nics, network.routes, network.search)):
        return Seeded(_rendered(network, node), _written(files), {})
    # cloud-init's renderer for networkd has no bonds or VLANs, and `configure` compares these very files.
    files |= networkd.links(network, node) | networkd.resolver(network.dns, network.search)
    user_data = _written(files) | {"runcmd": _TAKE_UP}
    return Seeded(dict(DISABLED), user_data, user_data)


def _written(files: dict[str, str]) -> dict[str, object]:
    return {"write_files": [{"path": path, "content": text} for path, text in files.items()]}


def _rendered(network: Network, node: Node) -> dict[str, object]:
    admin: dict[str, object] = {
        "match": {"macaddress": node.mac},
        "set-name": _NIC,
        "dhcp4": network.dhcp,
    }
    if not network.dhcp:
        admin["addresses"] = [f"{node.address}/{network.prefix}"]
    if network.gateway:
        # Some of cloud-init's renderers fail on `to: default`.
        admin["routes"] = [{"to": "0.0.0.0/0", "via": str(network.gateway)}]
    if network.dns:
        admin["nameservers"] = {"addresses": [str(server) for server in network.dns]}
    return {"version": 2, "ethernets": {_NIC: admin}}
