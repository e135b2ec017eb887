"""One cluster that starts badly on one node and grows, through the faults that a join can meet."""

import time
from dataclasses import replace

import pytest

from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import IN_CONTAINERS, Site, blamed, paced, states, story

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def network(tree):
    with Network(tree) as network:
        network.add("kcp1", loaded=True)
        yield network


def test_a_crash_loop_is_quoted_within_a_minute_and_the_mended_run_resumes(network):
    site, broken = Site(network, network.nodes), {"etcd": {"no-such-flag": "1"}}
    crashed = site.fails(6, "configure", tuning=replace(IN_CONTAINERS, arguments=broken))
    born = float(network.nodes[0].sh("stat -c %Y /etc/kubernetes/manifests/etcd.yaml").stdout)
    assert time.time() - born < 60
    assert blamed(crashed) == {("kcp1", "etcd")}
    assert "flag provided but not defined: -no-such-flag" in crashed.errors[0]["message"]
    assert states(crashed.json, "configuration") == ["partial"]
    assert states(site.ok("configure", "--settle", 0), "application") == ["ready"]


def test_one_node_grows_to_three_past_a_stuck_learner_and_a_pulled_cable(network):
    (first,) = network.nodes
    Site(network, [first]).ok("configure", "--settle", 0)
    first.kubectl("create configmap kept --from-literal=since=one")
    second, third = network.add("kcp2", "kcp3", loaded=True)
    site = Site(network, network.nodes)
    first.etcdctl(f"member add ghost --learner --peer-urls https://{third.address}:2380")

    cut = faults.cut_off(site, second, "kcp2: start the kubelet", "configure", tuning=paced(lease=6))
    assert cut.code == 5 and blamed(cut) == {("kcp2", "connection")}, story(cut)
    assert {"node": "kcp1", "change": f"remove the stuck etcd learner at {third.address}"} in cut.json[
        "changes"
    ]

    foreseen = site.ok("configure", "--dry-run")["changes"]
    report = site.ok("configure", "--settle", 0)
    assert sorted(map(str, report["changes"])) == sorted(map(str, foreseen))
    assert states(report, "application") == ["ready"] * 3
    assert third.kubectl("get configmap kept -o jsonpath={.data.since}") == "one"
    assert third.kubectl("-n kube-system get deployment coredns -o jsonpath={.spec.replicas}") == "2"
