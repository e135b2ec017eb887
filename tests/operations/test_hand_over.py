"""One control-plane node, from its images to a working worker. The tests run in order."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.cluster.nodes import Network
from tests.cluster.site import VIP, built_tree
from tests.operations import stand_ins
from tests.operations.registry import Registry
from tests.operations.stand_ins import eventually

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def lab():
    with Network(built_tree()) as network, Registry(network).serving() as registry:
        (node,), (worker,) = network.add("kcp1", loaded=True), network.add("worker1")
        stand_ins.make_worker(worker, registry)
        site = stand_ins.site_for_workers(network, [node], registry, stand_ins.balancer(network.folder))
        yield SimpleNamespace(
            network=network, folder=network.folder, registry=registry, node=node, worker=worker, site=site
        )


def addons(report):
    return {Path(each["file"]).stem: each["state"] for each in report["addons"]}


def test_a_missing_network_image_stops_the_run_before_any_change(lab):
    ran = lab.site.run("configure")
    (error,) = ran.errors
    assert (ran.code, error["found"], ran.json["changes"]) == (2, stand_ins.TOOL, [])
    assert "not found" in error["message"]
    assert stand_ins.TOOL in Path(error["file"]).read_text().splitlines()[error["line"] - 1]
    assert lab.node.sh("ls /etc/kubernetes").stdout.split() == ["manifests"]


def test_images_reach_the_registry_with_the_digests_that_the_disk_has(lab):
    out = lab.folder / "exported: images"
    exported = lab.site.ok("images", "export", "--out", out)["images"]
    for image in exported:
        key = image["name"].rpartition("/")[2].partition(":")[0]
        index = json.loads(
            (lab.network.tree / "usr/share/omnia-guest/images" / key / "index.json").read_text()
        )
        assert image["digest"] == index["manifests"][0]["digest"]
    assert [each["result"] for each in lab.site.ok("images", "push", "--from", out)["images"]] == [
        "pushed"
    ] * 2
    assert [each["result"] for each in lab.site.ok("images", "push")["images"]] == ["present"] * 2
    with (out / exported[0]["file"]).open("r+b") as archive:
        archive.seek(1 << 20)
        archive.write(b"damage")
    assert lab.site.run("images", "push", "--from", out).code == 3


def test_add_ons_are_applied_in_order_and_a_rerun_changes_nothing(lab):
    lab.registry.put(lab.network.tree, "probe", stand_ins.TOOL.partition("/")[2])
    planned = [each["change"] for each in lab.site.ok("configure", "--dry-run")["changes"]]
    names = [change.split()[-1] for change in planned if change.startswith("apply the add-on")]
    assert names == ["network.yml", "balancer.yml", "pool.yml"]
    lab.site.ok("configure", "--settle", "0")
    again = lab.site.ok("configure", "--settle", "0")
    assert again["changes"] == []
    assert addons(again) == {
        "network": "ready",
        "balancer": "waiting-for-worker",
        "pool": "waiting-for-worker",
    }
    shown = lab.site.run("status", "--settle", "0", "--wait", "120", as_json=False)
    assert shown.code == 0
    assert re.search(r"balancer\.yml +waiting-for-worker", shown.out)


def test_a_bare_worker_joins_through_the_vip_and_runs_a_pod(lab):
    first, file = lab.node, lab.folder / "worker-join-command.sh"
    ran = lab.site.run("join-command", "--out", file, "--ttl", "90m")
    assert ran.code == 0, ran.err
    assert re.fullmatch(stand_ins.JOIN_LINE, file.read_text())
    assert (file.read_text().split()[2], file.stat().st_mode & 0o777) == (f"{VIP}:6443", 0o600)
    secret = file.read_text().split()[4].partition(".")[2]
    assert secret not in ran.out + ran.err + (lab.site.state / "events.jsonl").read_text()
    token = json.loads(first.sh("kubeadm token list -o json").stdout)
    assert (
        60 * 60
        < (datetime.fromisoformat(token["expires"]) - datetime.now(UTC)).total_seconds()
        <= 90 * 60 + 2
    )
    # A worker takes these settings as they are, and Omnia's has neither containerd nor systemd-resolved.
    assert not re.search(
        "containerd|systemd/resolve", first.kubectl("-n kube-system get cm kubelet-config -o yaml")
    )

    stand_ins.join(lab.worker, file)
    first.kubectl("-n balancer rollout status deployment/controller --timeout 240s --request-timeout 0")
    assert lab.worker.address in first.kubectl("-n balancer get pods -o wide")
    url = "http://probe.omnia-guest.svc.cluster.local.:8080/name"
    fetch = f"{stand_ins.BUSYBOX} timeout 5 {stand_ins.BUSYBOX} wget -q -O - {url}"
    eventually(
        lambda: first.kubectl(f"-n balancer exec deploy/controller -- {fetch}", check=False).startswith(
            "probe-"
        )
    )
    assert lab.registry.pulls_by(lab.worker, "omnia-guest/kube-proxy")
    assert not lab.registry.pulls_by(first, "omnia-guest/kube-proxy")
    status = lab.site.ok("status", "--settle", "0", "--wait", "120")
    assert [(each["name"], each["ready"]) for each in status["workers"]] == [(lab.worker.address, True)]
    assert (addons(status)["balancer"], addons(status)["pool"]) == ("ready", "not-applied")


def test_the_waiting_add_on_is_applied_once_its_webhook_lets_it_in(lab):
    first = lab.node
    exempt = json.dumps([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}])
    first.kubectl(f"patch validatingwebhookconfiguration balancer --type json -p '{exempt}'")
    report = lab.site.ok("configure", "--settle", "0")
    assert [each["change"] for each in report["changes"]] == ["apply the add-on pool.yml"]
    assert set(addons(report).values()) == {"ready"}
    assert first.kubectl("-n balancer get pools -o name").split() == ["pool.stand-in.invalid/first"]


def test_a_snapshot_is_one_that_etcd_itself_reads(lab):
    out = lab.folder / "backup" / "monday.db"
    saved = lab.site.ok("etcd", "snapshot", "--out", out)["snapshot"]
    assert {path.stat().st_mode & 0o777 for path in out.parent.iterdir()} == {0o600}
    read = lab.node.sh("cat >/tmp/db && etcdutl snapshot status -w json /tmp/db", input=out.read_bytes())
    assert json.loads(read.stdout)["revision"] == saved["revision"] > 0
    assert lab.node.sh("ls /var/tmp").stdout.count("omnia-guest") == 0
    assert lab.site.run("etcd", "snapshot", "--out", out).code == 2
    refused = lab.site.run("etcd", "restore", out)
    assert (refused.code, refused.errors[0]["field"], refused.json["changes"]) == (2, "--overwrite", [])


@pytest.mark.slow
def test_with_every_vm_gone_the_snapshot_and_its_keys_are_enough(lab):
    lab.node.kubectl("create secret generic kept --from-literal word=kept")
    snapshot = lab.site.ok("etcd", "snapshot")["snapshot"]
    keys = Path(snapshot["keys_file"]).rename(lab.folder / "keys.json")
    lab.node.recreate()
    assert lab.site.run("etcd", "restore", snapshot["file"]).errors[0]["field"] == "--keys"
    assert lab.site.ok("etcd", "restore", snapshot["file"], "--keys", keys)["restored"] == ["kcp1"]
    lab.site.ok("configure", "--settle", "0")
    assert lab.node.kubectl("get secret kept -o jsonpath={.data.word}") == "a2VwdA=="
    # The worker, which was never touched, takes new work from the restored cluster.
    lab.node.kubectl("-n balancer scale deployment/controller --replicas 2")
    eventually(lambda: lab.node.kubectl("-n balancer get deploy -o jsonpath={..readyReplicas}") == "2")
