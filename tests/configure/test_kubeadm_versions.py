"""What kubeadm is told, where that depends on its version."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from omnia_guest.configure.cluster.render import kubeadm
from omnia_guest.configure.guests.adjustments import Tuning
from omnia_guest.configure.phases import replacement
from omnia_guest.core.documents import dump_yaml
from omnia_guest.inventory.site import Cluster
from omnia_guest.profiles.guest import GuestManifest
from ruamel.yaml import YAML

LOCAL = {"ControlPlaneKubeletLocalMode": True}


def guest(version, features=()):
    about = {"build_id": "b", "profile": "p", "profile_version": "1", "image_repository": "r.invalid"}
    images = {"etcd": "r.invalid/etcd:3.5.16-0", "coredns": "r.invalid/coredns:v1.11.3"}
    manifest = GuestManifest(**about, kubernetes_version=version, images=images, features=features)
    return SimpleNamespace(
        name="kcp1", address="192.0.2.11", manifest=manifest, read_manifest=lambda: manifest
    )


def founding(version, features=(), **keys):
    cluster = Cluster(name="c", vip="192.0.2.10", **keys)
    run = SimpleNamespace(site=SimpleNamespace(cluster=cluster), tuning=Tuning(), vip="192.0.2.10")
    run.guests = [guest(version, features)]
    return kubeadm.init_config(run, run.guests[0], "abcdef.0123456789abcdef")


def cluster_of(version):
    return json.loads(founding(version).text.split("---\n")[2])


@pytest.mark.parametrize(
    ("version", "gates"), [("1.31.4", LOCAL), ("1.32.3", LOCAL), ("1.33.4", None), ("1.36.0", None)]
)
def test_the_gate_that_a_join_needs_is_set_only_where_it_is_off(version, gates):
    assert cluster_of(version).get("featureGates") == gates


@pytest.mark.parametrize(
    ("before", "version", "after"),
    [
        (None, "1.32.3", LOCAL),
        (LOCAL, "1.33.4", None),
        (LOCAL | {"Theirs": False}, "1.33.4", {"Theirs": False}),
        (None, "1.34.3", None),
    ],
)
def test_the_cluster_has_the_gates_of_the_node_that_joins(before, version, after):
    config = {key: value for key, value in cluster_of("1.32.3").items() if key != "featureGates"}
    data = {"ClusterConfiguration": dump_yaml(config | ({"featureGates": before} if before else {}))}

    async def get(path):
        return {"data": data}

    async def patch(path, body):
        data.update(body["data"])

    pilot = SimpleNamespace(joined=True, api=SimpleNamespace(get=get, patch=patch))
    run = SimpleNamespace(change=lambda guest, what, action: action())
    asyncio.run(replacement.announce(run, pilot, guest(version)))
    assert YAML(typ="safe").load(data["ClusterConfiguration"]).get("featureGates") == after


@pytest.mark.parametrize(
    ("features", "keys", "mode"),
    [
        (["iptables-proxy"], {}, "nftables"),
        (["iptables-proxy"], {"cni": "external"}, "iptables"),
        (["iptables-proxy"], {"cni": "external", "kube_proxy_mode": "nftables"}, "nftables"),
        ([], {"cni": "external"}, "nftables"),
    ],
)
def test_a_new_cluster_for_omnia_uses_iptables_if_its_disk_can(features, keys, mode):
    assert json.loads(founding("1.34.3", features, **keys).text.split("---\n")[4])["mode"] == mode
