"""One cluster that starts on one node and grows to three, by runs that are killed at every step."""

import time
from dataclasses import replace

import pytest

from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import IN_CONTAINERS, Site, blamed, paced, states, story

pytestmark = pytest.mark.cluster
NOW = ("--settle", 0)


@pytest.fixture(scope="module")
def network(tree):
    with Network(tree) as network:
        network.add("kcp1", loaded=True)
        yield network


def steps_left(site):
    return [f"{each['node']}: {each['change']}" for each in site.ok("configure", "--dry-run")["changes"]]


def test_a_first_node_survives_a_kill_at_every_step_and_a_crash_loop_is_quoted_within_a_minute(network):
    (node,) = network.nodes
    site = Site(network, [node])
    steps = steps_left(site)
    split = steps.index("kcp1: write the control plane's manifests")
    faults.kill_in_each(site, steps[:split], "configure")

    broken = replace(IN_CONTAINERS, arguments={"etcd": {"no-such-flag": "1"}})
    crashed = site.fails(6, "configure", tuning=broken)
    first_start = min(map(float, node.sh("stat -c %W /var/log/pods/*_etcd-*/etcd").stdout.split()))
    took = time.time() - first_start
    assert blamed(crashed) == {("kcp1", "etcd")}
    assert "flag provided but not defined: -no-such-flag" in crashed.errors[0]["message"]
    assert states(crashed.json, "configuration") == ["partial"]

    faults.kill_in_each(site, steps[split:], "configure")
    assert states(site.ok("configure", "--wait", 400, *NOW), "application") == ["ready"]
    assert took < 60


def test_one_node_grows_to_three_past_a_stuck_learner_a_pulled_cable_and_a_kill_at_every_step(network):
    (first,) = network.nodes
    Site(network, [first]).ok("configure", *NOW)
    first.kubectl("create configmap kept --from-literal=since=one")
    second, third = network.add("kcp2", "kcp3", loaded=True)
    site = Site(network, network.nodes)
    first.etcdctl(f"member add ghost --learner --peer-urls https://{third.address}:2380")

    cut = faults.cut_off(site, second, "kcp2: copy the cluster's keys", "configure", tuning=paced(lease=8))
    assert cut.code == 5 and blamed(cut) == {("kcp2", "connection")}, story(cut)
    cleaned = {"node": "kcp1", "change": f"remove the stuck etcd learner at {third.address}"}
    assert cleaned in cut.json["changes"]

    # The third node's steps are the second's again; the slow tests kill in those too.
    steps = [step for step in steps_left(site) if step.startswith("kcp2")]
    assert "kcp2: join etcd" in steps
    faults.kill_in_each(site, steps, "configure")
    assert states(site.ok("configure", "--wait", 400, *NOW), "application") == ["ready"] * 3
    assert third.kubectl("get configmap kept -o jsonpath={.data.since}") == "one"
    assert third.kubectl("-n kube-system get deployment coredns -o jsonpath={.spec.replicas}") == "2"
    assert "bootstrap-token" not in third.kubectl("get secrets -A")
