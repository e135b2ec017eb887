"""kubeadm's configuration and patches."""

import json
import re
from typing import Any

from ....inventory.site.cluster import Oidc
from ...guests.guest import Guest
from ...guests.kube import API_PORT, CONTROL_PLANE
from ...guests.run import Run
from ...ssh.remote import File
from . import hardening

CONFIG = "/run/omnia-guest/kubeadm.yaml"  # holds a token, so never on the disk
PATCHES = "/etc/kubernetes/patches"
ENCRYPTION = "/etc/kubernetes/pki/encryption.yaml"  # the API server's pod mounts this folder
OIDC_CA = "/etc/ca-certificates/omnia-guest-oidc.pem"  # that pod mounts this one too, and kubeadm leaves it
PROXY_SETTINGS = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
PROXY_MODE = re.compile(r"(?m)^mode: *\"?(\w*)\"?$")
TOKEN_NOTE = "omnia-guest configure"
_KUBEADM = "kubeadm.k8s.io/v1beta4"
_LOCAL_MODE = "ControlPlaneKubeletLocalMode"
_PODS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
Document = dict[str, Any]


def init_config(
    run: Run,
    guest: Guest,
    token: str,
    certificates: str = "/etc/kubernetes/pki",
    proxy_mode: str | None = None,
    hardened: bool = True,
) -> File:
    """`hardened` matters only to the phases that write manifests or publish the configuration."""
    init = {
        **_node(run, guest, "InitConfiguration"),
        "localAPIEndpoint": _endpoint(guest),
        # Without one of ours, kubeadm would make a token that lasts a day.
        "bootstrapTokens": [{"token": token, "ttl": "5m", "description": TOKEN_NOTE}],
    }
    kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    proxy = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
    cluster = cluster_config(run, guest, hardened) | {"certificatesDir": certificates}
    return _config(
        init,
        with_gates(cluster, guest.manifest.kubernetes_version),
        {**kubelet, **run.tuning.kubelet},
        {**proxy, "mode": proxy_mode or _proxy_mode(run), **run.tuning.kube_proxy},
    )


def join_config(run: Run, guest: Guest, token: str, authority: str, control_plane: bool = True) -> File:
    discovery = {"apiServerEndpoint": f"{run.vip}:{API_PORT}", "token": token, "caCertHashes": [authority]}
    return _config(
        {
            **_node(run, guest, "JoinConfiguration"),
            **({"controlPlane": {"localAPIEndpoint": _endpoint(guest)}} if control_plane else {}),
            "discovery": {"bootstrapToken": discovery},
        }
    )


def with_gates(cluster: Document, version: str) -> Document:
    """The ClusterConfiguration with the feature gates that this version of kubeadm needs.

    Without local mode, the phase `etcd-join` does nothing and succeeds. It is on by default from 1.33,
    and 1.36 refuses its name.
    """
    gates = {name: on for name, on in cluster.get("featureGates", {}).items() if name != _LOCAL_MODE}
    if int(version.split(".")[1]) < 33:
        gates[_LOCAL_MODE] = True
    rest = {key: value for key, value in cluster.items() if key != "featureGates"}
    return cluster | {"featureGates": gates} if gates else rest


def encryption(key: str) -> File:
    provider = {"secretbox": {"keys": [{"name": "key1", "secret": key}]}}
    config = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [provider]}],
    }
    return File(ENCRYPTION, json.dumps(config, indent=2) + "\n", 0o600)


def patches(run: Run) -> list[File]:
    # A second DNS server is of use only on another node, so it waits for one.
    apart = {
        "labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    # On the control plane, so that a sick worker cannot take the cluster's DNS with it.
    placed = {"affinity": affinity, "nodeSelector": {CONTROL_PLANE: ""}}
    found: dict[str, Document] = {"corednsdeployment": {"spec": {"template": {"spec": placed}}}}
    if patch := run.tuning.container_patch:
        for name in _PODS:
            # kubeadm gives the controller manager no readiness probe to patch.
            own = {
                k: v for k, v in patch.items() if (name, k) != ("kube-controller-manager", "readinessProbe")
            }
            found[name] = {"spec": {"containers": [{"name": name, **own}]}}
    return [File(f"{PATCHES}/{name}.json", json.dumps(patch) + "\n") for name, patch in found.items()]


def _config(*documents: Document) -> File:
    return File(CONFIG, "".join(f"---\n{json.dumps(each, indent=2)}\n" for each in documents), 0o600)


def _endpoint(guest: Guest) -> Document:
    return {"advertiseAddress": guest.address, "bindPort": API_PORT}


def _node(run: Run, guest: Guest, kind: str) -> Document:
    return {
        "apiVersion": _KUBEADM,
        "kind": kind,
        "nodeRegistration": {
            "name": guest.name,
            "criSocket": "unix:///run/containerd/containerd.sock",
            "kubeletExtraArgs": _named({"node-ip": guest.address, **run.tuning.arguments.get("kubelet", {})}),
            "ignorePreflightErrors": list(run.tuning.ignored_preflight),
        },
        "patches": {"directory": PATCHES},
        "timeouts": dict(run.tuning.kubeadm_timeouts),
    }


def _proxy_mode(run: Run) -> str:
    """Omnia's own cluster uses iptables, and our nft's sets crash some Calico releases."""
    able = all("iptables-proxy" in guest.manifest.features for guest in run.guests if guest.read_manifest())
    usual = "iptables" if run.site.cluster.cni == "external" and able else "nftables"
    return run.site.cluster.kube_proxy_mode or usual


def oidc_flags(oidc: Oidc | None) -> dict[str, str]:
    if not oidc:
        return {}
    values = oidc.model_dump(exclude={"ca"}, exclude_none=True) | ({"ca_file": OIDC_CA} if oidc.ca else {})
    return {f"oidc-{name.replace('_', '-')}": value for name, value in values.items()}


def cluster_config(run: Run, guest: Guest, hardened: bool) -> Document:
    cluster, manifest = run.site.cluster, guest.manifest

    def component(name: str, key: str, **ours: str) -> Document:
        given = cluster.extra_args.of(key)
        flags = ours | {**run.tuning.arguments.get(name, {})}
        flags |= hardening.arguments(key, given) if hardened else given
        return {
            # The kubelet would read $(NAME) in a command as a variable.
            "extraArgs": _named({flag: value.replace("$", "$$") for flag, value in flags.items()}),
            "extraEnvs": _named(dict(run.tuning.environment)),
        }

    def tag(name: str) -> Document:
        return {"imageTag": manifest.images[name].rpartition(":")[2]}

    api_flags = {"encryption-provider-config": ENCRYPTION, **oidc_flags(cluster.oidc)}
    api = {"certSANs": cluster.api_names, **({"extraVolumes": hardening.VOLUMES} if hardened else {})}
    return {
        "apiVersion": _KUBEADM,
        "kind": "ClusterConfiguration",
        "clusterName": cluster.name,
        # An API server opens hundreds of connections to etcd as it starts, and RSA makes each one dear.
        "encryptionAlgorithm": "ECDSA-P256",
        "kubernetesVersion": f"v{manifest.kubernetes_version}",
        "imageRepository": manifest.image_repository,
        "controlPlaneEndpoint": f"{run.vip}:{API_PORT}",
        "networking": {"podSubnet": str(cluster.pod_cidr), "serviceSubnet": str(cluster.service_cidr)},
        "etcd": {"local": {**tag("etcd"), **component("etcd", "etcd")}},
        "dns": tag("coredns"),
        "apiServer": component("kube-apiserver", "api_server", **api_flags) | api,
        "controllerManager": component("kube-controller-manager", "controller_manager"),
        "scheduler": component("kube-scheduler", "scheduler"),
    }


def _named(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]
