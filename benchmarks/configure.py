"""Time `omnia-guest configure` against bare kubeadm, each on three fresh container nodes.

Then time one that changes nothing, against the first release's on the same cluster.

Run it with `make bench-configure`. It exits with 1 if a median misses its target.
"""

import argparse
import json
import os
import secrets
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from omnia_guest.configure.cluster import tokens
from omnia_guest.configure.cluster.dns import adapted
from omnia_guest.configure.cluster.render import keepalived, pod_network
from omnia_guest.configure.phases.prepare import LOAD_IMAGES
from omnia_guest.configure.ssh.remote import File
from omnia_guest.core import process, wait
from omnia_guest.core.findings import Stage
from omnia_guest.profiles.guest import MANIFEST_PATH, GuestManifest

from tests.cluster.nodes import Network, Node
from tests.cluster.site import CONTAINERS_ONLY, VIP, Site, built_tree
from tests.compatibility.released import MAKE_RELEASE, RELEASED, ROOT, released_code

from . import turns

TARGETS = [
    turns.Target(
        "three nodes / bare kubeadm, until its pods are ready", "configure", ["kubeadm, pods Ready"], 0.9
    ),
    turns.Target(
        f"a configure that changes nothing / {RELEASED}", "no change", [f"no change, {RELEASED}"], 0.7
    ),
]
# In a process of its own, as a user runs it.
_AGAIN = """\
import contextlib, sys, types
from tests.cluster import site
there = types.SimpleNamespace(path=sys.argv[1], network=types.SimpleNamespace(inside=contextlib.nullcontext))
ran = site.Site.run(there, "configure", tuning=site.CONTAINERS_ONLY)
sys.exit(site.story(ran) if ran.code or ran.json["changes"] else 0)
"""
NAMES = ("kcp1", "kcp2", "kcp3")
PODS, SERVICES = "10.233.64.0/18", "10.233.0.0/18"
KUBEADM = "kubeadm.k8s.io/v1beta4"


def product(tree: Path, released: Path) -> dict[str, float]:
    with Network(tree) as network:

        def timed(code: Path, script: str, *arguments: Path) -> float:
            started, env = time.monotonic(), {"PYTHONPATH": str(released.parent)} if code == released else {}
            with network.inside():
                argv: process.Argv = [sys.executable, "-c", script, *arguments]
                process.run(argv, stage=Stage.CONFIGURATION, timeout=600, cwd=code, env=env)
            return time.monotonic() - started

        timed(released, MAKE_RELEASE, tree, network.folder)
        site = Site(network, network.add(*NAMES))
        started = time.monotonic()
        site.ok("configure", tuning=CONTAINERS_ONLY)
        figures = {"configure": time.monotonic() - started}
        timed(released, _AGAIN, site.path)  # so that the cluster has calmed down, and that code is compiled
        sides = {f"no change, {RELEASED}": released, "no change": ROOT}
        return figures | {name: timed(code, _AGAIN, site.path) for name, code in sides.items()}


def bare(tree: Path) -> dict[str, float]:
    """The least that an administrator would type at the consoles, with no SSH and no check."""
    manifest = GuestManifest.model_validate_json((tree / MANIFEST_PATH[1:]).read_text())
    token, key = tokens.new_token(), secrets.token_hex(32)
    with Network(tree) as network:
        first, *others = nodes = network.add(*NAMES)
        started = time.monotonic()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.sh(LOAD_IMAGES), nodes))
        _hold_vip(first, nodes)
        _kubeadm(first, "init --upload-certs", _init(first, manifest, token, key))
        stock = first.kubectl("-n kube-system get configmap coredns -o jsonpath={.data.Corefile}")
        patch = json.dumps({"data": {"Corefile": adapted(stock, manifest.images["coredns"], upstream=False)}})
        first.kubectl("-n kube-system patch configmap coredns --patch-file /dev/stdin", input=patch)
        _connect_pods(first, nodes)
        for node in others:
            _connect_pods(node, nodes)
            _kubeadm(node, "join", [_join(node, token, key)])
            _hold_vip(node, nodes)
        first.kubectl("wait --for=condition=Ready nodes --all --timeout=300s")
        nodes_ready = time.monotonic() - started
        assert wait.until(lambda: _ready_pods(first) == 5 * len(nodes) + 2, timeout=300)
        return {"kubeadm, nodes Ready": nodes_ready, "kubeadm, pods Ready": time.monotonic() - started}


def _ready_pods(node: Node) -> int:
    return node.kubectl("-n kube-system get pods").count(" 1/1 ")


def _put(node: Node, files: list[File], *then: tuple[str, ...]) -> None:
    for file in files:
        node.sh(f"install -m {file.mode:o} /dev/stdin {file.path}", input=file.text)
    node.sh("; ".join(" ".join(argv) for argv in then))


def _hold_vip(node: Node, nodes: list[Node]) -> None:
    peers = [peer.address for peer in nodes if peer is not node]
    _put(node, keepalived.files(VIP, node.address, "eth0", peers, CONTAINERS_ONLY.pace), *keepalived.ACTIVATE)


def _connect_pods(node: Node, nodes: list[Node]) -> None:
    subnets = {peer: f"10.233.{64 + index}.0/24" for index, peer in enumerate(nodes)}
    peers = {subnet: peer.address for peer, subnet in subnets.items() if peer is not node}
    routes = pod_network.routes(node.address, "eth0", SERVICES, PODS, peers)
    _put(node, [*pod_network.bridge(subnets[node], 1500), *routes], *pod_network.ACTIVATE_ROUTES)


def _kubeadm(node: Node, words: str, documents: list[dict[str, object]]) -> None:
    text = "".join(f"---\n{json.dumps({'apiVersion': KUBEADM, **each})}\n" for each in documents)
    node.sh(f"cat >/run/kubeadm.yaml; kubeadm {words} --config /run/kubeadm.yaml", input=text)


def _registration(node: Node) -> dict[str, object]:
    return {
        "kubeletExtraArgs": [{"name": "node-ip", "value": node.address}],
        "ignorePreflightErrors": CONTAINERS_ONLY.ignored_preflight,
    }


def _init(node: Node, manifest: GuestManifest, token: str, key: str) -> list[dict[str, object]]:
    tags = {name: {"imageTag": image.rpartition(":")[2]} for name, image in manifest.images.items()}
    return [
        {
            "kind": "InitConfiguration",
            "nodeRegistration": _registration(node),
            "localAPIEndpoint": {"advertiseAddress": node.address},
            "bootstrapTokens": [{"token": token}],
            "certificateKey": key,
        },
        {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{manifest.kubernetes_version}",
            "encryptionAlgorithm": "ECDSA-P256",  # as ours, so that cheaper keys hide no overhead
            "imageRepository": manifest.image_repository,
            "controlPlaneEndpoint": f"{VIP}:6443",
            "networking": {"podSubnet": PODS, "serviceSubnet": SERVICES},
            "etcd": {"local": tags["etcd"]},
            "dns": tags["coredns"],
        },
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            **CONTAINERS_ONLY.kubelet,
        },
        {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            **CONTAINERS_ONLY.kube_proxy,
        },
    ]


def _join(node: Node, token: str, key: str) -> dict[str, object]:
    discovery = {"apiServerEndpoint": f"{VIP}:6443", "token": token, "unsafeSkipCAVerification": True}
    return {
        "kind": "JoinConfiguration",
        "nodeRegistration": _registration(node),
        "controlPlane": {"localAPIEndpoint": {"advertiseAddress": node.address}, "certificateKey": key},
        "discovery": {"bootstrapToken": discovery},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    turns.add_rounds(parser)
    rounds, tree = parser.parse_args().rounds, built_tree()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the first round")
    with tempfile.TemporaryDirectory() as folder:
        sides = [partial(bare, tree), partial(product, tree, released_code(Path(folder)))]
        return turns.report(TARGETS, turns.in_turns(rounds, sides))


if __name__ == "__main__":
    sys.exit(main())
