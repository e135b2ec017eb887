"""Causes in the network: the guest's own first, and the switch only for what was seen to vanish there."""

import re
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from pathlib import PurePosixPath

from ....core.findings import Owner
from ....inventory.site.network import USUAL_MTU
from ...cluster.render.pod_network import BRIDGE, CONFLIST
from ..facts import Facts, Filter, NodeFacts
from .rule import (
    CONFIGURE,
    ETCD,
    NODE,
    PODS,
    STEP,
    TRAFFIC,
    VIP,
    Seen,
    of_cluster,
    of_node,
    quote,
    said,
    seen,
)

_CUT = ETCD | STEP | {"ports"}
_CATCH_ALL = re.compile(r"policy drop|^(counter )?(drop|reject|xt target)")


@of_cluster(
    "mtu",
    "The nodes' MTU is larger than what passes between them, so large packets vanish.",
    "Set `network.mtu: {carried}` in site.yml and run `omnia-guest configure`. Or have the VMs' owner let "
    "the switch carry {mtu} bytes.",
    ETCD | STEP,
)
def mtu(facts: Facts) -> Seen | None:
    short = [(n, to, r) for n in facts.nodes for to, r in n.peers.items() if 0 < r.carried < r.mtu]
    if not short:
        return None
    carried, size = min(r.carried for *_, r in short), max(r.mtu for *_, r in short)
    pairs = ", ".join(sorted({" and ".join(sorted((node.hostname, peer))) for node, peer, _ in short}))
    asked = facts.mtu or USUAL_MTU
    words = f"A ping of {carried} bytes comes back, and none of {size}, between {pairs}."
    found = seen(f"{words} The site asks for {asked}.", carried=str(carried), mtu=str(size))
    if asked <= carried:  # the guests have left what the site asks for
        return replace(found, mended=bool(facts.mtu))
    filtering = any(map(_filters, facts.nodes))
    return found if filtering else replace(found, owner=Owner.VIRTUALIZATION_OWNER)


def _flows(node: NodeFacts, *, sent: bool) -> list[list[str]]:
    """Each is a MAC, a kind, a source and a destination."""
    flows = (node.depth.sent if sent else node.depth.received) if node.depth else None
    return [flow.split() for flow in flows or ()]


def _filters(node: NodeFacts) -> list[Filter]:
    return node.depth.filters if node.depth else []


def _stopped_in(facts: Facts, node: NodeFacts) -> dict[str, str]:
    """By netfilter's hook, the traffic that was seen to end inside this guest."""
    found, arrived = {}, {(kind, source) for _, kind, source, _ in _flows(node, sent=False)}
    left = {(kind, to) for _, kind, _, to in _flows(node, sent=True)}
    for peer in (each for each in facts.nodes if each is not node):
        there, back = peer.peers.get(node.hostname), node.peers.get(peer.hostname)
        for port in there.blocked if there else ():
            if (f"TCP/{port}", peer.address) in arrived and (f"answer/{port}", peer.address) not in left:
                found["input"] = f"TCP {port} from {peer.hostname} reaches its NIC, and gets no answer"
        for port in back.blocked if back else ():
            if (f"TCP/{port}", peer.address) not in left:
                found["output"] = f"TCP {port} to {peer.hostname} never leaves its NIC"
        if node.holds(facts.vip) and peer.holds(facts.vip) and ("VRRP", peer.address) in arrived:
            found["input"] = f"VRRP from {peer.hostname} reaches its NIC, and both hold the VIP"
    # No tap shows this one, so only a chain that drops whatever it has not accepted counts.
    rules = [rule for each in _filters(node) if each.hook == "forward" for rule in each.drops]
    if facts.failed("pod_traffic", node=node) and any(map(_CATCH_ALL.search, rules)):
        found["forward"] = "Its pods do not reach others"
    return found


def _opening(facts: Facts, chain: Filter) -> str:
    ours = ", ".join([*facts.listed, facts.vip, "127.0.0.1", facts.pod_cidr])
    matches = {"input": [("saddr", ours)], "output": [("daddr", ours)]}
    matches["forward"] = [("saddr", facts.pod_cidr), ("daddr", facts.pod_cidr)]
    rule = f"insert rule {chain.table} {chain.chain} ip"
    return "; ".join(f"{rule} {side} {{ {addresses} }} accept" for side, addresses in matches[chain.hook])


@of_node(
    "guest-firewall",
    "The guest's own firewall drops the cluster's traffic.",
    "In the guest, run `nft {rules}`, and add the same to the firewall's own configuration.",
    _CUT,
    "explaining",
)
def guest_firewall(facts: Facts, node: NodeFacts) -> Seen | None:
    stopped = _stopped_in(facts, node)
    chains = [each for each in _filters(node) if each.hook in stopped]
    if not chains:
        return None
    words = [
        f"{stopped[c.hook]}. Chain {c.chain} of table {c.table} has: {'; '.join(c.drops)}" for c in chains
    ]
    return seen("\n".join(words), rules="; ".join(_opening(facts, chain) for chain in chains))


@of_cluster(
    "switch-drops",
    "Packets leave one guest's NIC and never reach the other's, so they are dropped between the VMs.",
    "Have the VMs' owner let the virtual switch pass them: TCP 2379, 2380, 6443 and 10250, VRRP, and packets "
    "from the VIP {vip} and from {pods}, which anti-spoofing filters drop.",
    _CUT | {"guest-firewall"},
    "explaining",
)
def switch_drops(facts: Facts) -> Seen | None:
    lost = []
    for sender, peer in ((a, b) for a in facts.nodes for b in facts.nodes if a is not b):
        if not (sender.depth and peer.depth and peer.nic and peer.depth.received is not None):
            continue
        for flow, count in sender.depth.sent.items():
            mac, kind, source, to = flow.split()
            for_peer = mac == peer.nic.mac or (mac.startswith("ff:") and peer.holds(to))
            if for_peer and count > 1 and flow not in peer.depth.received:
                lost.append(f"{kind} from {source} on {sender.hostname} to {to} on {peer.hostname}")
    if not lost:
        return None
    words = f"Lost: {'; '.join(sorted(lost)[:6])}{'; and more' * (len(lost) > 6)}."
    return replace(seen(words, vip=facts.vip, pods=facts.pod_cidr), owner=Owner.VIRTUALIZATION_OWNER)


@of_cluster(
    "vip-taken",
    "Another machine answers for the VIP.",
    "Take {vip} off the machine with the MAC {mac}. If it is a former node, have it shut down.",
    VIP | STEP,
)
def vip_taken(facts: Facts) -> Seen | None:
    mac = next((node.vip_rival for node in facts.nodes if node.vip_rival), None)
    if not mac or len(facts.nodes) < len(facts.listed):  # it may be a node that we missed
        return None
    return seen(f"{mac} answers ARP for {facts.vip}.", vip=facts.vip, mac=mac)


@of_node(
    "range-overlap",
    "A network of the guest overlaps the range of the pods or Services.",
    "In the guest, run `ip address delete {address} dev {interface}`, and stop what put it there. Before the "
    "first `configure` you can instead choose another {key}.",
    TRAFFIC,
)
def range_overlap(facts: Facts, node: NodeFacts) -> Seen | None:
    ranges = {"cluster.service_cidr": facts.service_cidr}
    if facts.builtin or not node.started:  # another pod network has links of its own in the range
        ranges["cluster.pod_cidr"] = facts.pod_cidr
    for each in node.machine.addresses:
        held = f"{each.address}/{each.prefix}"
        for key, ours in ranges.items():
            foreign = each.interface != BRIDGE and each.prefix < 32
            if foreign and IPv4Network(held, strict=False).overlaps(IPv4Network(ours)):
                words = f"{each.interface} has {held}, and {key} is {ours}."
                return seen(words, address=held, interface=each.interface, key=key)
    return None


@of_node(
    "other-pod-network",
    "Another pod network's file comes before ours, and containerd uses only the first.",
    "In the guest, run `mv -t /var/tmp {paths}`, and delete the pods that started meanwhile.",
    PODS | {"node_ready"},
)
def other_pod_network(facts: Facts, node: NodeFacts) -> Seen | None:
    ours = PurePosixPath(CONFLIST)
    paths = [str(ours.with_name(name)) for name in node.machine.cni_files if name < ours.name]
    return seen(f"It has {', '.join(paths)}.", paths=paths) if facts.builtin and paths else None


@of_node(
    "rules-flushed",
    "The cluster's own firewall rules are gone, as after `nft flush ruleset` or a firewall's reload.",
    f"{CONFIGURE} Take `flush ruleset` out of the firewall's configuration, or each reload does it again.",
    TRAFFIC,
    "ours",
)
def rules_flushed(facts: Facts, node: NodeFacts) -> Seen | None:
    if not (node.configured and (firewall := node.machine.firewall)):
        return None
    gone = ["the masquerade rule of table omnia-guest"] * (facts.builtin and not firewall.masquerades)
    gone += ["kube-proxy's table"] * proxy_lost_its_rules(node)
    return seen(f"It lacks {' and '.join(gone)}.") if gone else None


def proxy_lost_its_rules(node: NodeFacts) -> bool:
    firewall = node.machine.firewall
    return bool(firewall and node.machine.proxy_runs and not {"ip kube-proxy", "ip nat"} & {*firewall.tables})


@of_node(
    "routes-stopped",
    "The service that keeps the routes to pods and Services is off.",
    CONFIGURE,
    TRAFFIC | {"rules-flushed"},
    "ours",
)
def routes_stopped(facts: Facts, node: NodeFacts) -> Seen | None:
    unit = node.machine.units["omnia-guest-routes"]
    if not node.configured or (unit.state == "active" and unit.enabled):
        return None
    return seen(f"omnia-guest-routes is {unit.state}{' and not enabled' * (not unit.enabled)}.")


@of_node("subnet-moved", "The node's pods are outside the subnet that it now has.", CONFIGURE, PODS, "ours")
def subnet_moved(facts: Facts, node: NodeFacts) -> Seen | None:
    subnet = node.registration.subnet if node.registration and node.configured and facts.builtin else None
    for each in node.machine.addresses:
        if subnet and each.interface == BRIDGE and IPv4Address(each.address) not in IPv4Network(subnet):
            return seen(f"{BRIDGE} has {each.address}, and the Node has {subnet}.")
    return None


@of_node(
    "resolver-missing",
    "The file from which pods get their name servers is gone, so no pod can start.",
    "In the guest, run `systemctl unmask systemd-resolved`, `systemctl enable systemd-resolved` and "
    "`systemctl restart systemd-resolved`.",
    NODE,
)
def resolver_missing(facts: Facts, node: NodeFacts) -> Seen | None:
    if not (path := node.machine.lost_resolver):
        return None
    return seen(f"There is no {path}.{quote('kubelet', said(node, 'kubelet', 'resolv.conf: no such'))}")


@of_node(
    "kubelet-proxied",
    "The kubelet sends its requests for the API server to a proxy.",
    "Take the proxy out of the kubelet's environment, or add {addresses} to NO_PROXY there. Look in "
    "/etc/default/kubelet, its unit's drop-ins and systemd's DefaultEnvironment. Then run "
    "`systemctl restart kubelet` in the guest. For image pulls, set `proxy` in site.yml.",
    NODE,
    "explaining",
)
def kubelet_proxied(facts: Facts, node: NodeFacts) -> Seen | None:
    found = said(node, "kubelet", r":6443/.*proxyconnect")
    return found and seen(quote("kubelet", found), addresses=f"{node.address},{facts.vip}")
