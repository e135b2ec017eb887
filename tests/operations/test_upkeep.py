"""etcd with a small quota that really fills, and snapshots that the nodes really take on their timers."""

import base64
import os

import pytest
from omnia_guest.core import wait

from tests.causes.stage import NOW, follow
from tests.cluster.nodes import Network, snapshot
from tests.cluster.site import Site, blamed, built_tree
from tests.operations.client import Client

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
QUOTA = 24 << 20
CLUSTER = {"extra_args": {"etcd": {"quota-backend-bytes": QUOTA}}}
FOLDER = "/var/lib/omnia-guest/snapshots"


@pytest.fixture(scope="module")
def site():
    with Network(built_tree()) as network:
        site = Site(network, network.add("kcp1", "kcp2", "kcp3", loaded=True), cluster=CLUSTER)
        site.ok("configure", *NOW)
        yield site


def write(site, name, verb="create"):
    """Half a megabyte. False once etcd refuses."""
    data = base64.b64encode(os.urandom(384 << 10)).decode()
    made = f"kubectl create configmap {name} --from-file a=/dev/stdin --dry-run=client -o json"
    done = site.nodes[0].sh(f"{made} | kubectl {verb} -f -", input=data, check=False)
    assert not done.returncode or "database space exceeded" in done.stderr
    return not done.returncode


def warned(report, field):
    return [each for each in report["findings"] if each["field"] == field]


def test_status_warns_before_the_quota_is_full_and_defrag_frees_it_under_a_writing_client(site):
    write(site, "churn")
    while not (warnings := warned(site.ok("status", "--wait", 400, *NOW), "etcd_quota")):
        assert all(write(site, "churn", "replace") for _ in range(3))
    assert "of its quota of 24" in warnings[0]["message"]
    before = snapshot(site.nodes)
    assert len(site.ok("etcd", "defrag", "--dry-run")["changes"]) == 4
    assert warned(site.ok("status", "--wait", 400, *NOW), "etcd_quota")
    with Client(site.network, site.nodes[0]).polling() as client:
        report = site.ok("etcd", "defrag")
    print(client.summary(), report["members"])
    assert [each["after"] < each["before"] / 2 for each in report["members"]] == [True] * 3
    assert client.acknowledged and not client.lost() and snapshot(site.nodes) == before
    assert not warned(site.ok("status", "--wait", 400, *NOW), "etcd_quota")


def test_a_quota_that_live_data_fills_has_a_way_out(site):
    names = (f"bulk{number}" for number in range(100))
    for _ in range(10):  # until no free page is left to win
        assert not all(write(site, name) for name in names)
        assert [each["cause"] for each in site.fails(7, "status", *NOW).errors] == ["etcd-nospace"]
        if errors := site.run("etcd", "defrag").errors:
            break
    (error,) = errors
    assert error["field"] == "etcd_quota" and "NOSPACE" in site.nodes[0].etcdctl("alarm list")
    site.nodes[0].sh("kubectl get configmaps -o name | grep bulk | xargs kubectl delete")
    follow(site, site.nodes[0], error["fix"])
    assert write(site, "again")
    site.ok("status", "--wait", 400, *NOW)


def test_defrag_waits_for_every_member(site):
    etcd = site.nodes[1].processes()["etcd"]
    site.nodes[1].sh(f"kill -STOP {etcd}")
    try:
        ran = site.fails(7, "etcd", "defrag")
    finally:
        site.nodes[1].sh(f"kill -CONT {etcd}")
    assert blamed(ran) == {(None, "quorum")} and ran.json["changes"] == []
    site.ok("status", "--wait", 400, *NOW)


def test_status_warns_before_a_disk_is_full(site):
    node = site.nodes[2]
    node.sh("mount -t tmpfs -o size=1000m tmpfs /var/log/pods; fallocate -l 850m /var/log/pods/.big")
    try:
        (warning,) = warned(site.ok("status", "--wait", 400, *NOW), "disk")
    finally:
        node.sh("umount --lazy /var/log/pods")
    assert warning["node"] == "kcp3" and "/var/log/pods has 150 MiB free, 15%" in warning["message"]


def test_snapshots_are_taken_pruned_missed_and_restored(site):
    first, second, third = site.nodes
    site = Site(
        site.network, site.nodes, "timed", cluster=CLUSTER | {"snapshots": {"every": "1m", "keep": 2}}
    )

    def held(node):
        return node.sh(f"ls {FOLDER}").stdout.split()

    first.kubectl("create configmap early")
    report = site.ok("configure", *NOW)
    assert {each["node"] for each in report["snapshots"]} == {"kcp1", "kcp2", "kcp3"}
    assert site.ok("configure", *NOW)["changes"] == []
    oldest = held(first)[0]
    assert first.sh(f"stat -c %a {FOLDER} {FOLDER}/{oldest}").stdout.split() == ["700", "600"]
    assert wait.until(lambda: oldest not in (now := held(first)) and len(now) == 2, timeout=600, interval=5)

    second.sh(f"systemctl stop omnia-guest-snapshot.timer omnia-guest-snapshot; touch -d -1hour {FOLDER}/*")
    ran = site.fails(6, "status", "--wait", 400, *NOW)
    assert blamed(ran) == {("kcp2", "cluster.snapshots")}
    (late,) = (each for each in warned(ran.json, "cluster.snapshots") if each["severity"] == "warning")
    assert late["node"] == "kcp2" and "one is due every 1m" in late["message"]
    second.sh(late["fix"].split("`")[1])
    assert not warned(site.ok("configure", *NOW), "cluster.snapshots")

    third.sh("systemctl stop omnia-guest-snapshot.timer omnia-guest-snapshot")
    name = held(third)[-1]
    third.kubectl("create configmap late")
    for node in (first, second):
        node.power_off()
    assert third.sh(f"touch -d -1hour {FOLDER}/*; omnia-guest-snapshot", check=False).returncode  # no quorum
    assert name in [each["name"] for each in site.ok("etcd", "list")["snapshots"]]
    lost = ("--lost", "kcp1", "--lost", "kcp2")
    assert name in site.fails(2, "etcd", "restore", "--scheduled", "kcp3-none.db", *lost).errors[0]["fix"]
    assert site.ok("etcd", "restore", "--scheduled", name, *lost)["restored"] == ["kcp3"]
    names = third.kubectl("get configmaps -o name")
    assert "early" in names and "late" not in names

    alone = Site(site.network, [third], "alone", cluster=CLUSTER)
    alone.ok("configure", "--remove", "kcp1", "--remove", "kcp2", *NOW)
    assert "omnia-guest-snapshot" not in third.sh("systemctl list-timers --all; ls /usr/local/sbin").stdout
    assert held(third)
