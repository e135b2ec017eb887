"""The pure judgement of one look at a cluster: each check can fail, and names its node."""

import pytest
from omnia_guest.configure.guests.kube import Answer, EtcdMember, EtcdStatus
from omnia_guest.configure.onguest.pods import COMPONENTS
from omnia_guest.configure.readiness.judge import judge_control_plane, judge_traffic
from omnia_guest.configure.readiness.observe import SERVICE, ApiView, NodeView, View

NAMES = {f"kcp{number}": f"127.0.0.{number}" for number in (1, 2, 3)}
OK, DOWN = Answer(200, "ok"), Answer(500, "[+]ping ok\n[-]etcd failed")


def item(name, ready=True, node=None, **labels):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"metadata": {"name": name, "labels": labels}, "spec": {"nodeName": node}, "status": status}


def healthy():
    members = [EtcdMember(name, name, address, False) for name, address in NAMES.items()]
    nodes = [
        NodeView(name, name, name == "kcp1", OK, OK, OK, [], EtcdStatus(name, "kcp1", 500), members)
        for name in NAMES
    ]
    for node in nodes:
        node.fetched = {SERVICE: "probe-kcp1"} | {f"probe-{n}": f"probe-{n}" for n in NAMES if n != node.name}
    pods = [item(each, node=name, component=each) for name in NAMES for each in COMPONENTS]
    probes = {name: item(f"probe-{name}") for name in NAMES}
    return View(nodes, ApiView([item(name) for name in NAMES], pods, probes))


def failures(view):
    checks = [*judge_control_plane(view, NAMES), *judge_traffic(view)]
    return {(check.node, check.name) for check in checks if not check.passed}


def test_a_healthy_cluster_passes():
    assert failures(healthy()) == set()


@pytest.mark.parametrize(
    ("index", "key", "value", "failure"),
    [
        (1, "readyz", DOWN, ("kcp2", "readyz")),
        (1, "vip_readyz", Answer(0, "timed out"), ("kcp2", "vip_answers")),
        (1, "etcd_health", DOWN, ("kcp2", "etcd_health")),
        (1, "stopped", ["keepalived"], ("kcp2", "services")),
        (1, "holds_vip", True, (None, "vip_owner")),
        (0, "holds_vip", False, (None, "vip_owner")),
        (1, "etcd_status", EtcdStatus("kcp2", "kcp2", 500), (None, "etcd_leader")),
        (1, "etcd_status", EtcdStatus("kcp2", None, 500), (None, "etcd_leader")),
        (1, "etcd_status", EtcdStatus("kcp2", "kcp1", 399), (None, "etcd_leader")),
        (2, "fetched", {SERVICE: "wget: bad address"}, ("kcp3", "service_dns")),
        (2, "fetched", {SERVICE: "probe-kcp3", "probe-kcp1": "no answer"}, ("kcp3", "pod_traffic")),
    ],
)
def test_what_a_node_sees_can_fail(index, key, value, failure):
    view = healthy()
    setattr(view.nodes[index], key, value)
    assert failures(view) == {failure}


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda view: view.api.nodes.append(item("stranger")), {(None, "membership")}),
        (lambda view: view.api.nodes.pop(), {(None, "membership"), ("kcp3", "node_ready")}),
        (lambda view: view.api.nodes[0].update(item("kcp1", ready=False)), {("kcp1", "node_ready")}),
        (lambda view: view.api.static_pods.pop(), {("kcp3", "static_pods")}),
        (lambda view: view.api.static_pods.append(view.api.static_pods[0]), {("kcp1", "static_pods")}),
        (lambda view: view.nodes[0].etcd_members.pop(), {(None, "etcd_members")}),
        (
            lambda view: view.nodes[0].etcd_members.append(EtcdMember("9", "", "127.0.0.3", True)),
            {(None, "etcd_members")},
        ),
        (lambda view: setattr(view, "api", None), {(None, "membership")}),
    ],
)
def test_what_the_cluster_says_can_fail(spoil, expected):
    view = healthy()
    spoil(view)
    assert failures(view) == expected
