"""Stand-ins for what cannot be had in the tests: Calico, MetalLB and Omnia's RHEL workers."""

import json

from omnia_guest.core import wait
from omnia_guest.core.documents import dump_yaml

from tests.cluster.site import Site

# Under a host that never resolves, so that only the site's mirror can serve it.
TOOL = "registry.stand-in.invalid/stand-in/tool:1"
BUSYBOX = "/bin/busybox"
# Omnia's workers hold the join file to this shape.
JOIN_LINE = (
    r"kubeadm join (\d{1,3}\.){3}\d{1,3}:\d{1,5} --token [a-z0-9]{6}\.[a-z0-9]{16}"
    r" --discovery-token-ca-cert-hash sha256:[a-f0-9]{64}\n"
)
# A bridge on each node, with a subnet that follows from its address, and routes to the others.
_NETWORK = """
trap exit TERM
for peer in 11 12 13 14; do
    subnet=10.233.$((64 + peer)).0/24
    [ "${HOST%.*}.$peer" = "$HOST" ] && own=$subnet || $0 ip route replace "$subnet" via "${HOST%.*}.$peer"
done
echo "$CONFIG" | $0 sed "s|SUBNET|$own|" >/cni/.draft && $0 mv /cni/.draft /cni/10-stand-in.conflist
$0 sleep 100000 & wait
"""
_BRIDGE = {
    "type": "bridge",
    "isDefaultGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "SUBNET"}]], "dataDir": "/run/cni/networks"},
}


def _object(api_version, kind, name, namespace=None, **rest):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def _workload(kind, name, namespace, container, **pod):
    labels = {"app": name}
    pod |= {"terminationGracePeriodSeconds": 1, "containers": [{"name": name, "image": TOOL, **container}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return _object("apps/v1", kind, name, namespace, spec=spec)


def _write(path, *objects):
    path.write_text("".join(f"---\n{dump_yaml(each)}" for each in objects))
    return str(path)


def pod_network(folder):
    """The stand-in for Calico: like it, a DaemonSet that writes the CNI file on every node."""
    config = json.dumps({"cniVersion": "1.0.0", "name": "stand-in", "plugins": [_BRIDGE]})
    container = {
        "command": [BUSYBOX, "sh", "-c", _NETWORK, BUSYBOX],
        "env": [
            {"name": "HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "CONFIG", "value": config},
        ],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        "volumeMounts": [{"name": "cni", "mountPath": "/cni"}],
    }
    pod = {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}],
    }
    return _write(folder / "network.yml", _workload("DaemonSet", "network", "kube-system", container, **pod))


def balancer(folder):
    """The stand-in for MetalLB: a controller that needs a worker, and a pool that needs its webhook.

    Nothing serves the webhook, so the test makes it optional once the controller runs.
    """
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "stand-in.invalid",
        "scope": "Namespaced",
        "names": {"kind": "Pool", "plural": "pools"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    webhook = {
        "name": "pools.stand-in.invalid",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": "balancer", "name": "webhook"}},
        "rules": [
            {
                "apiGroups": ["stand-in.invalid"],
                "apiVersions": ["v1"],
                "operations": ["*"],
                "resources": ["pools"],
            }
        ],
    }
    admission = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "balancer")
    return [
        _write(
            folder / "balancer.yml",
            _object("v1", "Namespace", "balancer"),
            _object(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                "pools.stand-in.invalid",
                spec=definition,
            ),
            _object(*admission, webhooks=[webhook]),
            _workload("Deployment", "controller", "balancer", {"command": [BUSYBOX, "sleep", "100000"]}),
        ),
        _write(folder / "pool.yml", _object("stand-in.invalid/v1", "Pool", "first", "balancer")),
    ]


def site_for_workers(network, nodes, registry, manifests=(), **keys):
    addons = {"network": pod_network(network.folder), "manifests": list(manifests)}
    return Site(network, nodes, cluster={"cni": "external"}, images=registry.settings, addons=addons, **keys)


def make_worker(node, registry):
    """Strip a node to stock kubeadm, kubelet and containerd, and give it only what Omnia would.

    That is the mirror, its CA and a default route. It has no image, and none of our runtime settings.
    """
    pause = json.loads(node.sh("cat /etc/omnia-guest/guest.json").stdout)["images"]["pause"].rpartition("/")[
        2
    ]
    runtime = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{registry.settings["repository"]}/{pause}"
  restrict_oom_score_adj = true
  cni = {{ bin_dir = "/usr/lib/cni" }}
  registry = {{ config_path = "/etc/containerd/certs.d" }}
"""
    node.sh(
        "rm -rf /usr/share/omnia-guest /etc/omnia-guest /usr/local/sbin/omnia-guest-* /opt/cni"
        " /etc/systemd/system/containerd.service.d/*omnia-guest*"
    )
    for path, text in {
        "config.toml": runtime,
        "certs.d/_default/ca.crt": registry.ca.read_text(),
        "certs.d/_default/hosts.toml": f'server = "https://{registry.host}"\nca = "ca.crt"\n[host]\n',
    }.items():
        node.sh(
            f"install -D -m 644 /dev/null /etc/containerd/{path} && cat >/etc/containerd/{path}", input=text
        )
    node.sh(
        f"ip route add default via {registry.address}; systemctl daemon-reload; systemctl restart containerd"
    )
    assert node.sh("ctr --namespace k8s.io images list --quiet").stdout == ""


def join(worker, join_file):
    """As Omnia does it: the file's line with a node name. Only a container needs the last flag."""
    line = f"{join_file.read_text().strip()} --node-name {worker.address}"
    worker.sh("sh", input=f"{line} --ignore-preflight-errors=SystemVerification")


def eventually(probe, seconds=180):
    found = wait.until(probe, timeout=seconds, interval=1)
    assert found, f"waited {seconds} s in vain"
    return found
