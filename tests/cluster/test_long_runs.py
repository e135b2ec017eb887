"""What does not fit in CI: five nodes, and kills and cut-offs at many more places."""

import pytest

from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import Site, blamed, paced, states, story

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
NOW = ("--settle", 0)


def test_five_nodes_named_by_hostname_take_in_two_new_vms_at_once(tree):
    with Network(tree) as network:
        nodes = network.add(*(f"kcp{number}" for number in range(1, 6)), loaded=True)
        site = Site(network, nodes, cluster={"node_names": "hostname"})
        foreseen = site.ok("configure", "--dry-run")["changes"]
        report = site.ok("configure")
        assert sorted(map(str, report["changes"])) == sorted(map(str, foreseen))
        assert states(report, "application") == ["ready"] * 5
        assert nodes[4].kubectl("get nodes -o name").split() == [f"node/{node.name}" for node in nodes]

        for node in (nodes[0], nodes[3]):
            node.recreate()
        assert blamed(site.fails(6, "configure", "--replace", "kcp1")) == {("kcp4", "replace")}
        report = site.ok("configure", "--replace", "kcp1", "--replace", nodes[3].address)
        assert states(report, "application") == ["ready"] * 5


def test_a_run_killed_after_each_single_request_ends_ready(tree):
    with Network(tree) as network:
        site = Site(network, network.add("kcp1", "kcp2", "kcp3"))
        foreseen = {
            f"{each['node']}: {each['change']}" for each in site.ok("configure", "--dry-run")["changes"]
        }
        kills = faults.killed_until_done(site, "configure", wanted=lambda step, number: True)
        print(f"{len(kills)} kills in {len(foreseen)} steps")
        assert foreseen <= {step for step, _ in kills}
        assert site.ok("configure")["changes"] == []
        assert "bootstrap-token" not in site.nodes[0].kubectl("get secrets -A")


def test_cut_offs_at_the_worst_steps_and_kills_during_a_replacement(tree):
    with Network(tree) as network:
        first, second, third = network.add("kcp1", "kcp2", "kcp3", loaded=True)
        site = Site(network, network.nodes)
        for node, step in [
            (first, "kcp1: make the cluster's keys"),
            (first, "kcp1: start the control plane"),
            (second, "kcp2: join etcd"),
            (second, "kcp2: start the control plane"),  # one of two voters
            (first, "kcp3: join etcd"),  # the VIP's holder, through which we talk to the cluster
        ]:
            ran = faults.cut_off(site, node, step, "configure", tuning=paced(lease=6))
            assert ran.code == 5 and (node.name, "connection") in blamed(ran), story(ran)
        site.ok("configure", *NOW)

        third.recreate()
        kills = faults.killed_until_done(site, "configure", "--replace", "kcp3")
        assert {"kcp3: remove its earlier etcd member", "kcp3: join etcd"} <= {step for step, _ in kills}
        assert states(site.ok("status", "--wait", 120), "application") == ["ready"] * 3
