"""Harm to a guest's login, kernel, disks and network, and to the switch."""

import re

from tests.causes.stage import NOW, VM_OWNER, Scene
from tests.cluster.nodes import run
from tests.cluster.site import VIP, Site

STOP_ETCD = """systemctl stop kubelet; pkill -KILL -x kube-apiserver || :
pkill -x etcd || :; while pgrep -x etcd; do sleep 0.2; done"""
OWN_DISK = f"""{STOP_ETCD}
if ! mountpoint /var/lib/etcd; then
    cp -a /var/lib/etcd /var/tmp/moved
    mount -t tmpfs -o size=600m,mode=700 tmpfs /var/lib/etcd
    cp -a /var/tmp/moved/. /var/lib/etcd; rm -r /var/tmp/moved
fi
"""
JUMBO = "ip link set eth0 mtu 9000 gso_max_segs 1"


def drop_probe(site, victim):
    victim.kubectl(f"-n omnia-guest delete pod --wait=false --field-selector spec.nodeName={victim.address}")


def with_new_probe(script):
    return lambda site, victim: (victim.sh(f"set -e\n{script}"), drop_probe(site, victim))


def everywhere(script):
    return lambda site, _: [node.sh(script) for node in site.nodes]


def on_switch(script):
    """With a node's programs, in the namespace of the bridge."""

    def act(site, victim):
        inside = ("nsenter", f"--target={victim._init()}", "--mount", f"--net={site.network.namespace}")
        run(*inside, "sh", "-ec", script)

    return act


def table(hook, rules):
    return f"nft 'table inet site {{ chain rules {{ type filter hook {hook} priority 0; {rules}; }}; }}'"


UNFILTER = "nft delete table inet site"


def set_mtu(site, _):
    size = int(re.search(r"`network\.mtu: (\d+)`", site.fix)[1])
    Site(site.network, site.nodes, "mended", network={"mtu": size}).ok("configure", *NOW)


def pod_reaches_this_host(site, victim):
    """This host has no route to the pods, so only a masqueraded packet gets its refusal."""
    pod = victim.kubectl(f"-n omnia-guest get pods --field-selector spec.nodeName={victim.address} -o name")
    fetch = f"/bin/busybox timeout 20 /bin/busybox wget -O- http://{site.network.subnet}.1:9/ 2>&1; true"
    assert "refused" in victim.kubectl(f"-n omnia-guest exec {pod.strip()} -- /bin/busybox sh -c '{fetch}'")


def reregister_by_hand(site, victim):
    victim.kubectl(f"delete node {victim.address}")
    victim.sh(f"systemctl restart kubelet; kubectl wait --for create --timeout 5m node/{victim.address}")
    victim.kubectl(f"label node {victim.address} node-role.kubernetes.io/control-plane=")
    victim.kubectl(f"taint node {victim.address} node-role.kubernetes.io/control-plane:NoSchedule")


FLUSHED = Scene(
    "rules-flushed",
    "nft flush ruleset",
    "masquerade.* and kube-proxy's",
    tidy=pod_reaches_this_host,
    shows="service_dns",
)
SCENES = [
    Scene(
        "sudo-needs-terminal",
        "echo Defaults requiretty >/etc/sudoers.d/99-cis",
        "you must have a tty",
        tidy="rm /etc/sudoers.d/99-cis /etc/sudoers.d/zz-*",
        code=5,
    ),
    Scene("password-expired", "pwconv; chage -d 0 omnia", "(?i)The guest said: .*password", code=5),
    Scene("no-shell", "usermod -s /usr/sbin/nologin omnia", "currently not available", code=5),
    Scene(
        "forwarding-off",
        "echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-cis.conf; sysctl -p /etc/sysctl.d/99-cis.conf",
        "ip_forward is 0, and /etc/sysctl.d/99-cis.conf sets it to 0",
        tidy="systemctl restart systemd-sysctl; grep 1 /proc/sys/net/ipv4/ip_forward",
        shows="pod_traffic",
    ),
    Scene("bridge-unfiltered", "sysctl net.bridge.bridge-nf-call-iptables=0", "call-iptables is 0"),
    Scene(
        "disk-full",
        f"{OWN_DISK}\ncat /dev/zero >/var/lib/etcd/core || :; systemctl start kubelet",
        "/var/lib/etcd has 0 MiB free.*no space left",
        by_hand="rm /var/lib/etcd/core",
        shows="etcd_health",
    ),
    Scene(
        "read-only",
        f"{OWN_DISK}\nmount -o remount,ro /var/lib/etcd; systemctl start kubelet",
        "/var/lib/etcd is mounted ro.*read-only file system",
        shows="etcd_health",
    ),
    Scene(
        "disk-pressure",  # the disk is this host's, so the limit moves instead
        "sed -i 's/nodefs.available: 0%/nodefs.available: 99.9%/' /var/lib/kubelet/config.yaml; "
        "systemctl restart kubelet",
        "disk-pressure:NoSchedule",
        by_hand="sed -i 's/99.9%/0%/' /var/lib/kubelet/config.yaml",
    ),
    Scene(
        "noexec",
        with_new_probe(
            "cp -a /opt/cni /var/tmp; mount -t tmpfs -o noexec tmpfs /opt/cni; mv /var/tmp/cni/bin /opt/cni"
        ),
        "/opt/cni is mounted noexec",
        shows="probe_pod",
    ),
    Scene(
        "guest-firewall",
        table("forward", "policy drop"),
        "Chain rules of table inet site has: .*policy drop",
        tidy=UNFILTER,
        shows="pod_traffic",
        variant="forward",
    ),
    Scene(
        "guest-firewall",
        table("input", "policy drop; iif lo accept; ct state established accept; tcp dport 22 accept"),
        "reaches its NIC",
        tidy=UNFILTER,
        shows="ports",
        variant="input",
    ),
    Scene(
        "guest-firewall",
        table("output", "tcp dport 10250 drop"),
        "TCP 10250 to kcp. never leaves",
        tidy=UNFILTER,
        shows="ports",
        variant="output",
    ),
    Scene(
        "guest-firewall",
        table("input", "ip protocol vrrp drop"),
        "VRRP from kcp. reaches its NIC",
        tidy=UNFILTER,
        shows="vip_owner",
        variant="vrrp",
    ),
    Scene(
        "switch-drops",
        on_switch(table("forward", "ip saddr 10.233.64.0/18 drop")),
        r"Lost: TCP/\d+ from 10\.233\.",
        by_hand=on_switch(UNFILTER),
        shows="pod_traffic",
        variant="pods",
        owner=VM_OWNER,
        whole=True,
    ),
    Scene(
        "switch-drops",
        on_switch(table("forward", "ip protocol vrrp drop")),
        "Lost: VRRP from",
        by_hand=on_switch(UNFILTER),
        shows="vip_owner",
        variant="vrrp",
        owner=VM_OWNER,
        whole=True,
    ),
    Scene(
        "vip-taken",
        on_switch(f"ip address add {VIP}/32 dev br0"),
        "52:54:00:77:00:01 answers ARP",
        by_hand=on_switch(f"ip address delete {VIP}/32 dev br0"),
        whole=True,
    ),
    Scene(
        "other-pod-network",
        """echo '{"cniVersion": "1.0.0", "name": "m", "type": "multus"}' >/etc/cni/net.d/00-multus.conf""",
        "00-multus.conf",
    ),
    FLUSHED,
    Scene("routes-stopped", "systemctl disable --now omnia-guest-routes", "inactive and not enabled"),
    Scene("subnet-moved", reregister_by_hand, "cni0 has 10.233.*the Node has 10.233"),
    Scene(
        "resolver-missing",
        with_new_probe("systemctl mask --now systemd-resolved; rm -rf /run/systemd/resolve"),
        "kubelet says: .*resolv.conf: no such file",
        shows="probe_pod",
    ),
    Scene(
        "kubelet-proxied",
        "echo HTTPS_PROXY=http://127.0.0.1:9 >/etc/default/kubelet; systemctl restart kubelet",
        "kubelet says: .*proxyconnect",
        by_hand="rm /etc/default/kubelet",
        shows="node_ready",
    ),
    Scene(
        "mtu",
        everywhere(JUMBO),
        "1500 bytes comes back, and none of 9000",
        by_hand=lambda site, victim: (set_mtu(site, victim), site.ok("configure", *NOW)),
        tidy=everywhere("ip link set eth0 gso_max_segs 65535"),
        variant="live",
        whole=True,
        follows=False,
    ),
]
# On nodes that are not configured yet. `validate` must find each.
BEFOREHAND = [
    Scene("etcd-folder-in-use", "mkdir -p /var/lib/etcd/lost+found", r"holds lost\+found", code=6),
    Scene(
        "range-overlap",
        "ip link add docker0 type bridge; ip address add 10.233.70.1/24 dev docker0",
        "docker0 has 10.233.70.1/24, and cluster.pod_cidr is 10.233.64.0/18",
        code=6,
    ),
    Scene("service-stopped", "systemctl mask keepalived", "keepalived is masked", variant="masked", code=6),
    Scene(
        "guest-firewall",
        table("input", "tcp dport 2380 drop"),
        "TCP 2380 from kcp. reaches its NIC.*tcp dport 2380 drop",
        tidy=UNFILTER,
        shows="ports",
        variant="beforehand",
        code=5,
    ),
    Scene(
        "switch-drops",
        on_switch(table("forward", "tcp dport 2380 drop")),
        "Lost: TCP/2380",
        by_hand=on_switch(UNFILTER),
        shows="ports",
        variant="beforehand",
        code=5,
        owner=VM_OWNER,
        whole=True,
    ),
    Scene(
        "mtu",
        everywhere(JUMBO),
        "none of 9000.*The site asks for 1500",
        variant="beforehand",
        code=6,
        whole=True,
    ),
]
