"""What can be known before a change, `validate` finds, and `configure` stops for."""

import re

import pytest

from tests.causes import of_hosts
from tests.causes.of_kubelets import WRONG_DRIVER, set_driver
from tests.causes.stage import BRISK, NOW, do, follow, judge, named
from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import Site, built_tree

pytestmark = pytest.mark.cluster
*SCENES, MTU = of_hosts.BEFOREHAND


@pytest.fixture(scope="module")
def site():
    with Network(built_tree()) as network:
        yield Site(network, network.add("kcp1", "kcp2", "kcp3", loaded=True))


def refused(site, scene):
    victim = site.nodes[2]
    do(scene.harm, site, victim)
    site.fix = named(site, scene, victim, "validate")["fix"]
    return victim


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_validate_names_the_cause_and_its_fix_works(site, scene):
    victim = refused(site, scene)
    do(scene.by_hand, site, victim)
    follow(site, victim, site.fix)
    site.ok("validate")
    do(scene.tidy, site, victim)


def test_what_configure_mends_only_warns(site):
    site.nodes[1].sh("sysctl net.ipv4.ip_forward=0")
    assert ("kcp2", "forwarding-off") in [
        (f["node"], f.get("cause")) for f in site.ok("validate")["findings"]
    ]
    mending = {"node": "kcp2", "change": "set the kernel settings that pods need"}
    assert mending in site.ok("configure", "--dry-run")["changes"]
    site.nodes[1].sh("sysctl net.ipv4.ip_forward=1")


def test_too_large_an_mtu_stops_configure_before_any_change(site):
    refused(site, MTU)
    ran = site.fails(MTU.code, "configure", tuning=BRISK)
    judge(MTU, None, ran.errors)
    assert ran.json["changes"] == []


@pytest.mark.slow
def test_a_fault_in_the_middle_ends_the_run_and_the_mtu_that_was_named_works(site):
    """kubeadm would wait four minutes, three times over, and we for 400 s."""
    refused(site, MTU)
    site = Site(site.network, site.nodes, "mended", network={"mtu": 1500})
    first, second, _ = site.nodes
    second.sh("sysctl net.ipv4.ip_forward=0")
    cut = of_hosts.table("input", "tcp dport 2380 drop; tcp sport 2380 drop")
    for node, step, harm, cause, by_hand in [
        (first, "kcp1: start the control plane", WRONG_DRIVER, "cgroup-driver", set_driver),
        (second, "kcp2: join etcd", cut, "guest-firewall", ""),
    ]:
        with faults.at(step, lambda node=node, harm=harm: node.sh(harm)) as since:
            ran = site.fails(6, "configure")
        print(f"{cause}: configure ended {since():.0f} s after the fault")
        (error,) = ran.errors
        assert (error["node"], error["cause"]) == (node.name, cause)
        assert not re.search("in vain|stopped after", str(error["consequences"]))  # no limit ran out
        site.fix = error["fix"]
        do(by_hand, site, node)
        follow(site, node, error["fix"])
    site.ok("configure", *NOW)
    assert second.sh("cat /proc/sys/net/ipv4/ip_forward /sys/class/net/eth0/mtu").stdout.split() == [
        "1",
        "1500",
    ]
