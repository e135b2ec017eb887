"""What `configure` put on a node and in the cluster, and so puts back."""

from ..guests.guest import Guest
from ..guests.run import Run
from ..onguest.kube import KUBELET_CLIENT, KUBERNETES, PKI
from . import dns
from .hardening import KUBEADM_CONFIG
from .kubeadm import SHARED
from .render import hardening, keepalived, kubeadm, pod_network, probe

# Omnia's own playbooks wipe a first node that lacks this file.
OMNIA_MARKER = f"{KUBERNETES}/.cluster_initialized"
KUBELET_LOGIN = (f"{KUBERNETES}/kubelet.conf", str(KUBELET_CLIENT))
KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"
SYSCTLS = ("net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables")  # each must be 1
_SYSTEM = "/api/v1/namespaces/kube-system"
_CERTIFICATES = ("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client")
_CERTIFICATES_OF_ETCD = ("etcd/server", "etcd/peer", "etcd/healthcheck-client")
# By the phase of `kubeadm init` that writes them, in the order to run those.
BY_PHASE = {
    **{
        f"certs {name.replace('/', '-')}": (f"{PKI}/{name}.crt", f"{PKI}/{name}.key")
        for name in (*_CERTIFICATES, *_CERTIFICATES_OF_ETCD)
    },
    **{f"kubeconfig {n}": (f"{KUBERNETES}/{n}.conf",) for n in ("admin", "controller-manager", "scheduler")},
    "etcd local": (f"{KUBERNETES}/manifests/etcd.yaml",),
    **{
        f"control-plane {name}": (f"{KUBERNETES}/manifests/kube-{name}.yaml",)
        for name in ("apiserver", "controller-manager", "scheduler")
    },
    "kubelet-start": ("/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"),
}
# By workload or by kubeadm's phase, then by name: the API's path.
OBJECTS = {
    "coredns": {
        "Deployment coredns": dns.DEPLOYMENT,
        "ConfigMap coredns": dns.COREFILE,
        "Service kube-dns": f"{_SYSTEM}/services/kube-dns",
    },
    "kube-proxy": {"DaemonSet kube-proxy": KUBE_PROXY, "ConfigMap kube-proxy": kubeadm.PROXY_SETTINGS},
    # Only a join reads these, also that of one of Omnia's workers.
    "upload-config kubeadm": {"ConfigMap kubeadm-config": KUBEADM_CONFIG},
    "upload-config kubelet": {"ConfigMap kubelet-config": f"{_SYSTEM}/configmaps/kubelet-config"},
    "bootstrap-token": {"ConfigMap cluster-info": "/api/v1/namespaces/kube-public/configmaps/cluster-info"},
    "probe": {"DaemonSet probe": probe.DAEMON_SET, "Service probe": probe.SERVICE_PATH},
}


def proxy_is_ours(run: Run) -> bool:
    """Another pod network may take kube-proxy's place."""
    return run.site.cluster.cni == "builtin" or bool(run.site.cluster.kube_proxy_mode)


def files(guest: Guest) -> list[str]:
    """Of a member."""
    hardened = hardening.API_PATHS if guest.kubernetes.hardened else ()
    made = [path for paths in BY_PHASE.values() for path in paths]
    return [*SHARED, *made, *KUBELET_LOGIN, *hardened, OMNIA_MARKER]


def sets(*, builtin: bool) -> dict[str, list[str]]:
    """The paths of each set of files that a configured node was given, by the set's name."""
    found = {"keepalived": keepalived.PATHS, "routes": pod_network.ROUTE_PATHS}
    return found | ({"bridge": [pod_network.CONFLIST]} if builtin else {})
