"""Time `omnia-guest configure` against bare kubeadm, each on three fresh container nodes.

Run it with `make bench-configure`. It exits with 1 if a median misses its target.
"""

import argparse
import json
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from omnia_guest.configure.cluster import tokens
from omnia_guest.configure.cluster.dns import adapted
from omnia_guest.configure.cluster.render import keepalived, pod_network
from omnia_guest.configure.phases.prepare import LOAD_IMAGES
from omnia_guest.configure.ssh.remote import File
from omnia_guest.core import wait
from omnia_guest.profiles.guest import MANIFEST_PATH, GuestManifest

from tests.cluster.nodes import Network, Node
from tests.cluster.site import CONTAINERS_ONLY, VIP, Site, built_tree

MOST_RATIO = 1.15
MOST_SECOND_RUN = 15
NAMES = ("kcp1", "kcp2", "kcp3")
PODS, SERVICES = "10.233.64.0/18", "10.233.0.0/18"
KUBEADM = "kubeadm.k8s.io/v1beta4"


def product(tree: Path) -> dict[str, float]:
    with Network(tree) as network:
        site = Site(network, network.add(*NAMES))
        started = time.monotonic()
        site.ok("configure", tuning=CONTAINERS_ONLY)
        between = time.monotonic()
        assert site.ok("configure", tuning=CONTAINERS_ONLY)["changes"] == []
        return {"configure": between - started, "second run": time.monotonic() - between}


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
    parser.add_argument("--rounds", type=int, default=3, help="how often to run each, by turns")
    rounds, tree = parser.parse_args().rounds, built_tree()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the first round")
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        for contender in (bare, product):
            for name, seconds in contender(tree).items():
                times.setdefault(name, []).append(seconds)
                print(f"{name}: {seconds:.1f} s", flush=True)
    middle = {name: median(each) for name, each in times.items()}
    ratios = {name: middle["configure"] / middle[name] for name in middle if name.startswith("kubeadm")}
    print("Medians:", "; ".join(f"{name}: {seconds:.1f} s" for name, seconds in middle.items()))
    for name, ratio in ratios.items():
        print(f"configure takes {ratio:.2f} times as long as {name}")
    return int(ratios["kubeadm, pods Ready"] > MOST_RATIO or middle["second run"] > MOST_SECOND_RUN)


if __name__ == "__main__":
    sys.exit(main())
