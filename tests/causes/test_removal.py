"""Members that leave: by `kubeadm reset`, by dying, and by retiring. The tests run in order."""

from pathlib import Path

import pytest
from omnia_guest.core import wait

from tests.causes.of_clusters import UNLISTED
from tests.causes.stage import BRISK, NOW, follow, holders, overhearing, record, standby
from tests.cluster import faults
from tests.cluster.nodes import Network, snapshot
from tests.cluster.site import Site, blamed, built_tree, paced, states

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(scope="module")
def network():
    with Network(built_tree()) as network:
        network.members = network.add("kcp1", "kcp2", "kcp3", loaded=True)
        Site(network, network.members).ok("configure", *NOW)
        network.members[0].kubectl("create configmap kept --from-literal=since=before")
        yield network


def members(node):
    voters = sorted(line.split(", ")[3] for line in node.etcdctl("member list").splitlines())
    return [url.split("/")[2].partition(":")[0] for url in voters], node.kubectl("get nodes -o name").split()


def only(nodes):
    addresses = sorted(node.address for node in nodes)
    return addresses, [f"node/{address}" for address in addresses]


def test_a_node_that_was_reset_joins_again_at_the_first_try(network):
    site = Site(network, network.members)
    node = standby(site)
    node.sh("kubeadm reset --force")
    ran = site.fails(6, "status", *NOW)
    assert states(ran.json, "configuration")[site.nodes.index(node)] == "unconfigured"
    assert ran.errors[0]["node"] == node.name
    follow(site, node, ran.errors[0]["fix"])
    assert members(node) == only(site.nodes)


def test_a_dead_node_gives_way_to_one_at_another_address_through_a_kill_at_every_step(network):
    before = Site(network, network.members)
    dead = standby(before)
    dead.power_off()
    (error,) = before.fails(5, "status", *NOW, tuning=BRISK).errors
    assert error["node"] == dead.name and "configure --remove NODE" in error["fix"]
    assert blamed(before.fails(2, "configure", "--remove", dead.name)) == {(None, "remove")}

    staying = [node for node in network.members if node is not dead]
    network.members = [*staying, *network.add("kcp4", loaded=True)]
    site = Site(network, network.members)
    untouched = snapshot(site.nodes)
    with overhearing() as heard:
        ran = site.fails(7, "configure")
    record(UNLISTED.name, *heard[-1])
    assert f"`omnia-guest configure --remove {dead.address}`" in ran.errors[0]["fix"]
    assert dead.address in site.fails(2, "configure", "--remove", "kcp9").errors[0]["fix"]
    foreseen = [
        each["change"] for each in site.ok("configure", "--remove", dead.name, "--dry-run")["changes"]
    ]
    assert foreseen[:3] == [
        "save an etcd snapshot",
        f"remove the etcd member at {dead.address}",
        f"remove the Node {dead.address}",
    ]
    assert snapshot(site.nodes) == untouched

    etcd = staying[1].processes()["etcd"]
    staying[1].sh(f"kill -STOP {etcd}")
    try:
        ran = site.fails(7, "configure", "--remove", dead.name, tuning=paced(recheck=1, request=4))
    finally:
        staying[1].sh(f"kill -CONT {etcd}")
    assert ran.errors[0]["field"] == "quorum" and ran.json["changes"] == []

    removing = lambda step, number: "remove" in step or "snapshot" in step  # noqa: E731
    kills = faults.killed_until_done(site, "configure", "--remove", dead.name, *NOW, wanted=removing)
    assert {step.partition(": ")[2] for step, _ in kills} >= set(foreseen[:3])
    assert members(staying[0]) == only(site.nodes)
    assert site.nodes[2].kubectl("get configmap kept -o jsonpath={.data.since}") == "before"
    again = site.ok("configure", "--remove", dead.name, *NOW)
    assert again["changes"] == [] and "remove" in [each["field"] for each in again["findings"]]

    # Its owner starts it again by mistake.
    dead.power_on()
    dead.wait_for_ssh()
    assert wait.until(lambda: "BACKUP STATE" in dead.sh("journalctl -b -u keepalived").stdout, timeout=120)
    site.ok("status", "--wait", 400, "--settle", 20)
    assert not holders([dead])
    dead.power_off()


def test_the_vips_holder_retires_while_it_runs_and_two_nodes_are_left(network):
    (retired,) = holders(network.members)
    site = Site(network, [node for node in network.members if node is not retired])
    files = retired.fingerprint()
    report = site.ok("configure", "--remove", retired.address, "--settle", 10)
    assert Path(report["snapshot"]["file"]).exists()
    assert {"nodes", "remove"} <= {each["field"] for each in report["findings"]}
    assert members(site.nodes[0]) == only(site.nodes)
    assert not holders([retired]) and retired.fingerprint() == files
    site.ok("status", *NOW, "--wait", 400)
    assert blamed(site.fails(2, "configure")) == {(None, "nodes")}
