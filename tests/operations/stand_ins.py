"""Stand-ins for what cannot be had in the tests: Calico, MetalLB and Omnia's RHEL workers."""

import json
import tarfile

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
    """The stand-in for Calico: like it, a DaemonSet that writes the CNI file on every node.

    Its container has Calico's name, but detects no address, and routes with neither BGP nor IP-in-IP.
    """
    config = json.dumps({"cniVersion": "1.0.0", "name": "stand-in", "plugins": [_BRIDGE]})
    container = {
        "name": "calico-node",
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
    """The stand-in for MetalLB: its two kinds, a controller that needs a worker, and a webhook for pools.

    It checks no pool and announces no address. Nothing serves the webhook, so the test makes it optional
    once the controller runs.
    """
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definitions = [
        _object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            f"{plural}.metallb.io",
            spec={
                "group": "metallb.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
            },
        )
        for kind, plural in (("IPAddressPool", "ipaddresspools"), ("L2Advertisement", "l2advertisements"))
    ]
    webhook = {
        "name": "pools.stand-in.invalid",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": "balancer", "name": "webhook"}},
        "rules": [
            {"apiGroups": ["metallb.io"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
        ],
    }
    admission = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "balancer")
    return _write(
        folder / "balancer.yml",
        _object("v1", "Namespace", "balancer"),
        *definitions,
        _object(*admission, webhooks=[webhook]),
        _workload("Deployment", "controller", "balancer", {"command": [BUSYBOX, "sleep", "100000"]}),
    )


def chart(folder, name, *objects, version="1.0.0"):
    """A chart's folder. Its objects' texts may be templates."""
    (home := folder / name / "templates").mkdir(parents=True, exist_ok=True)
    (home.parent / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: {version}\n")
    _write(home / "objects.yaml", *objects)
    return home.parent


def packaged(folder):
    """As `helm package` leaves it."""
    with tarfile.open(path := folder.with_name(f"{folder.name}.tgz"), "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def agent_chart(folder, version="1.0.0"):
    """A pod on every node, from the image in its values, and a Secret with their password."""
    container = {"image": "{{ .Values.image }}", "command": [BUSYBOX, "sleep", "100000"]}
    data = {
        "password": "{{ required `a password is needed` .Values.password }}",
        "mode": "{{ .Values.mode }}",
    }
    return chart(
        folder,
        "agent",
        _workload(
            "DaemonSet", "agent", None, container, hostNetwork=True, tolerations=[{"operator": "Exists"}]
        ),
        _object("v1", "Secret", "agent", stringData=data),
        version=version,
    )


def hooked_chart(folder):
    """Its installation starts with a Job, which needs a worker. One object names its own namespace."""
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "a", "image": TOOL, "command": [BUSYBOX, "true"]}],
    }
    job = _object("batch/v1", "Job", "prepare", spec={"template": {"spec": pod}})
    job["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    return chart(
        folder,
        "hooked",
        job,
        _object("v1", "ConfigMap", "here"),
        _object("v1", "ConfigMap", "there", "default"),
    )


def site_for_workers(network, nodes, registry, manifests=(), **keys):
    addons = {"network": pod_network(network.folder), "manifests": list(manifests)} | keys.pop("addons", {})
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
