"""A tiny web server on each node, so that readiness can be tested without changing anything."""

from collections.abc import Mapping

from ...guests.kube import CONTROL_PLANE, Object

NAMESPACE = "omnia-guest"
NAME = "probe"
PORT = 8080
SERVICE = f"{NAME}.{NAMESPACE}.svc.cluster.local"
SERVICE_PATH = f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}"
BUSYBOX = "/bin/busybox"


def pods_of(name: str) -> str:
    return f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app%3D{name}"


def daemon_set_path(name: str) -> str:
    return f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{name}"


PODS, DAEMON_SET = pods_of(NAME), daemon_set_path(NAME)


def daemon_set(name: str, image: str, nodes: Mapping[str, str]) -> Object:
    """`nodes` are the labels of those that run it."""
    labels = {"app": name}
    # As process 1, httpd would ignore SIGTERM and leave its children unreaped.
    serve = f"trap exit TERM; {BUSYBOX} httpd -f -p {PORT} -h /probe & wait"
    container = {
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [BUSYBOX, "sh", "-c", serve],
        "resources": {"requests": {"cpu": "1m", "memory": "4Mi"}, "limits": {"memory": "64Mi"}},
        "volumeMounts": [{"name": "pod", "mountPath": "/probe"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    own_name = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}
    pod = {
        "nodeSelector": dict(nodes),
        "tolerations": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
        "volumes": [{"name": "pod", "downwardAPI": {"items": [own_name]}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def objects(image: str) -> dict[str, Object]:
    """The control plane's, by API path, in the order to apply them."""
    return {
        f"/api/v1/namespaces/{NAMESPACE}": {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
        },
        SERVICE_PATH: {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": NAME, "namespace": NAMESPACE},
            "spec": {"selector": {"app": NAME}, "ports": [{"port": PORT}]},
        },
        DAEMON_SET: daemon_set(NAME, image, {CONTROL_PLANE: ""}),
    }


def fetch_command(hosts: Mapping[str, str], seconds: float) -> list[str]:
    """Run in a probe pod: fetch from each host at once, and print `KEY ANSWER` for each."""
    fetch = f'{BUSYBOX} timeout {seconds:g} {BUSYBOX} wget -q -O - "http://${{pair#*=}}:{PORT}/name"'
    script = f'for pair; do echo "${{pair%=*}}" $({fetch} 2>&1) & done; wait'
    return [BUSYBOX, "sh", "-c", script, "sh", *(f"{key}={host}" for key, host in hosts.items())]
