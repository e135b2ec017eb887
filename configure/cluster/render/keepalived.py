"""The VIP."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address

from ...guests.kube import API_PORT
from ...ssh.remote import File, Pace

_CHECK = "/etc/keepalived/apiserver-ready"
CONFIG = "/etc/keepalived/keepalived.conf"
PATHS = [_CHECK, CONFIG]
YIELD = "/run/omnia-guest/yield-vip"  # while it is fresh, a healthy peer takes the VIP
ACTIVATE = (
    # Debian's SysV helper would reload systemd twice, which takes seconds in a small VM.
    ("env", "SYSTEMCTL_SKIP_SYSV=1", "systemctl", "enable", "--no-reload", "keepalived"),
    ("systemctl", "reload-or-restart", "keepalived"),
)


def files(vip: str, address: str, interface: str, peers: Sequence[str], pace: Pace) -> list[File]:
    # The check is a weight, not a condition, so that the first node holds the VIP before any API
    # server exists. Priorities are equal, so a node that comes back does not take the VIP away, and
    # low, so that a router which happens to share our id never yields to us.
    unicast = f"    unicast_src_ip {address}\n    unicast_peer {{\n" if peers else ""
    unicast += "".join(f"        {peer}\n" for peer in sorted(peers)) + ("    }\n" if peers else "")
    config = f"""\
# Written by omnia-guest configure, which undoes changes made here.
global_defs {{
    enable_script_security
    script_user root
    vrrp_version 3
    vrrp_garp_master_refresh 30
}}
vrrp_script apiserver {{
    script "{_CHECK}"
    interval {pace.vip_check}
    timeout {pace.vip_check * 3}
    rise 1
    fall 2
    weight 20
}}
vrrp_instance control_plane {{
    state BACKUP
    interface {interface}
    virtual_router_id {int(IPv4Address(vip)) % 255 + 1}
    priority 20
    advert_int {max(1, pace.vip_check // 2)}
{unicast}    virtual_ipaddress {{
        {vip}/32
    }}
    track_script {{
        apiserver
    }}
}}
"""
    check = f"""\
#!/bin/sh
[ ! -e {YIELD} ] || [ -z "$(find {YIELD} -mmin -10)" ] || exit 1
exec curl --silent --fail --noproxy '*' --output /dev/null --max-time {pace.vip_check * 2} \\
    --cacert /etc/kubernetes/pki/ca.crt https://{address}:{API_PORT}/readyz
"""
    return [File(_CHECK, check, 0o755), File(CONFIG, config)]


def peers_in(config: str) -> set[str]:
    return set(re.findall(r"(?m)^ {8}(\d+(?:\.\d+){3})$", config))
