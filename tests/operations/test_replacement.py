"""Patching is replacement: from Kubernetes 1.33 to 1.34, one VM at a time, under a writing client."""

import json
import os
from pathlib import Path

import pytest
from omnia_guest.builder.candidate import BuildSettings, rootfs
from omnia_guest.core import files

from tests.cluster.nodes import Network, run
from tests.cluster.site import built_tree, release_for
from tests.operations import stand_ins
from tests.operations.client import Client
from tests.operations.registry import Registry

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
SITE_DNS = "registry.stand-in.invalid/coredns:v1.8.4-site"
PROXY = "-n kube-system get daemonset kube-proxy -o jsonpath={..image}"


def older_tree(new, folder):
    """Kubernetes 1.33, with one image added by the site and CoreDNS replaced. Both are copies of ours."""
    if chosen := os.environ.get("OMNIA_GUEST_TEST_OLDER_ROOTFS"):
        return Path(chosen).resolve()
    images = {}
    for key, ours, name in (("tool", "probe", stand_ins.TOOL), ("coredns", "coredns", SITE_DNS)):
        source = f"oci:{new}/usr/share/omnia-guest/images/{ours}"
        run("skopeo", "copy", "--preserve-digests", source, f"oci-archive:{key}.tar", cwd=folder)
        images[key] = {"archive": f"{key}.tar", "name": name}
    files.write_json(folder / "build.yml", {"images": images})
    return rootfs(BuildSettings(kubernetes="1.33", config=folder / "build.yml"))


def versions(node):
    items = json.loads(node.kubectl("get nodes -o json"))["items"]
    return [each["status"]["nodeInfo"]["kubeletVersion"][:5] for each in items]


def test_a_cluster_with_a_worker_goes_from_1_33_to_1_34(record_property, tmp_path):
    new = built_tree()
    old = older_tree(new, tmp_path)
    with Network(old) as network, Registry(network).serving() as registry:
        nodes, (worker,) = network.add("kcp1", "kcp2", "kcp3", loaded=True), network.add("worker1")
        stand_ins.make_worker(worker, registry)
        releases = [
            str(release_for(tree, network.folder, name)[0]) for tree, name in ((old, "1.0.0"), (new, "1.1.0"))
        ]
        site = stand_ins.site_for_workers(
            network, nodes, registry, release=releases, workers={"version": "1.33"}
        )
        too_new = site.run("configure", "--set", "workers.version=1.34")
        assert (too_new.code, too_new.json["changes"]) == (2, [])
        assert "--kubernetes 1.34" in too_new.errors[0]["fix"]
        site.ok("configure", "--settle", "0")  # with an empty registry: the disk has the network's image
        assert ":v1.8.4-site" in nodes[0].kubectl("-n kube-system get deploy coredns -o jsonpath={..image}")
        pushed = {each["name"]: each["result"] for each in site.ok("images", "push")["images"]}
        assert pushed[stand_ins.TOOL] == "pushed"
        site.ok("join-command", "--out", network.folder / "join.sh")
        stand_ins.join(worker, network.folder / "join.sh")
        assert versions(nodes[0]) == ["v1.33"] * 4
        stand_ins.eventually(lambda: registry.pulls_by(worker, "stand-in/tool"))

        with Client(network, nodes[0]).polling() as client:
            for done, node in enumerate(nodes, 1):
                node.recreate(new)
                report = site.ok("configure", "--replace", node.name, "--settle", "0")
                assert report["changes"][0]["change"] == "save an etcd snapshot"
                assert Path(report["snapshot"]["file"]).exists()
                assert versions(node) == ["v1.34"] * done + ["v1.33"] * (4 - done)
                assert json.loads(node.kubectl("get --raw /version"))["minor"].startswith("34")
                # Never newer than an API server, and never an image that the worker cannot pull.
                assert ":v1.33." in node.kubectl(PROXY)
            assert [each["found"] for each in report["findings"] if each["field"] == "images"]
            site.ok("images", "push")
            site.ok("configure", "--settle", "0")
            assert ":v1.34." in nodes[0].kubectl(PROXY)
            nodes[0].kubectl("-n kube-system rollout status ds/kube-proxy --timeout 240s --request-timeout 0")
        record_property("client", client.summary())
        print(client.summary())
        assert client.acknowledged and not client.lost()
        assert [each["ready"] for each in site.ok("status", "--wait", "120")["workers"]] == [True]

        nodes[2].recreate(old)
        back = site.run("configure", "--replace", "kcp3")
        assert (back.code, back.errors[0]["field"], back.json["changes"]) == (2, "kubernetes_version", [])
