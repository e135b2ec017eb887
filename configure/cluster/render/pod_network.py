"""The built-in pod network: a bridge on each node, and a route to each peer's subnet."""

import json
from collections.abc import Mapping

from ...ssh.remote import File

BRIDGE = "cni0"
CONFLIST = "/etc/cni/net.d/10-omnia-guest.conflist"
# The plugin makes the bridge again, and the kubelet the pods. $1 is the new subnet, once perhaps a peer's.
MOVE_PODS = f"""\
ip route flush exact "$1"
ip link delete {BRIDGE} || exit
for name in $(ip netns list | cut -d ' ' -f 1 | grep ^cni-); do
    ip netns pids "$name" | xargs -r kill -KILL || true
done
"""


def _paths(name: str) -> list[str]:
    return [f"/usr/local/sbin/omnia-guest-{name}", f"/etc/systemd/system/omnia-guest-{name}.service"]


def activate(name: str) -> tuple[tuple[str, ...], ...]:
    unit = f"omnia-guest-{name}.service"
    return ("systemctl", "enable", "--no-reload", unit), ("systemctl", "restart", unit)


ROUTE_PATHS, ACTIVATE_ROUTES = _paths("routes"), activate("routes")


def bridge(subnet: str, mtu: int) -> list[File]:
    plugins = [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "mtu": mtu,
            "isDefaultGateway": True,
            "hairpinMode": True,
            # Under /run, so that a reboot frees the addresses of the pods it ended.
            "ipam": {"type": "host-local", "ranges": [[{"subnet": subnet}]], "dataDir": "/run/cni/networks"},
        }
    ]
    network = {"cniVersion": "1.0.0", "name": "omnia-guest", "plugins": plugins}
    return [File(CONFLIST, json.dumps(network, indent=2) + "\n", 0o600)]


def routes(
    address: str,
    interface: str,
    service_cidr: str,
    pod_cidr: str | None,
    peers: Mapping[str, str],
    name: str = "routes",
) -> list[File]:
    """`peers` maps pod subnets to node addresses. `pod_cidr` is None when the site brings its own CNI."""
    # Without a default route, the kernel would refuse a Service address before kube-proxy saw it.
    wanted = [f"route replace {service_cidr} dev {interface} src {address}"]
    wanted += [f"route replace {subnet} via {peer} dev {interface}" for subnet, peer in sorted(peers.items())]
    batch = "\n".join(wanted)
    masquerade = f"""\
nft -f - <<END || exit
table ip omnia-guest
flush table ip omnia-guest
table ip omnia-guest {{
    chain postrouting {{
        type nat hook postrouting priority srcnat + 10
        ip saddr {pod_cidr} ip daddr != {pod_cidr} masquerade
    }}
}}
END
"""
    script = f"""\
#!/bin/sh
# Written by omnia-guest configure, which undoes changes made here.
{masquerade if pod_cidr else ""}
# The kernel drops these routes whenever the link or its address goes.
while :; do
    ip -force -batch - <<END
{batch}
END
    sleep 5
done
"""
    program, service = _paths(name)
    unit = f"""\
[Unit]
Description=Routes to Kubernetes pods and Services
After=network.target nftables.service

[Service]
ExecStart={program}
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"""
    return [File(program, script, 0o755), File(service, unit)]
