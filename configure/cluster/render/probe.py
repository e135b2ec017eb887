"""A tiny web server on each control-plane node, so that readiness can be tested without changing anything."""

from collections.abc import Mapping

from ...guests.kube import CONTROL_PLANE, Object

NAMESPACE = "omnia-guest"
NAME = "probe"
PORT = 8080
SERVICE = f"{NAME}.{NAMESPACE}.svc.cluster.local"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app%3D{NAME}"
DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{NAME}"
SERVICE_PATH = f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}"
BUSYBOX = "/bin/busybox"


def objects(image: str) -> dict[str, Object]:
    """By API path, in the order to apply them."""
    labels = {"app": NAME}
    metadata = {"name": NAME, "namespace": NAMESPACE}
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
        "nodeSelector": {CONTROL_PLANE: ""},
        "tolerations": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
        "volumes": [{"name": "pod", "downwardAPI": {"items": [own_name]}}],
    }
    return {
        f"/api/v1/namespaces/{NAMESPACE}": {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
        },
        SERVICE_PATH: {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": PORT}]},
        },
        DAEMON_SET: {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": metadata,
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        },
    }


def fetch_command(hosts: Mapping[str, str], seconds: float) -> list[str]:
    """Run in a probe pod: fetch from each host at once, and print `KEY ANSWER` for each."""
    fetch = f'{BUSYBOX} timeout {seconds:g} {BUSYBOX} wget -q -O - "http://${{pair#*=}}:{PORT}/name"'
    script = f'for pair; do echo "${{pair%=*}}" $({fetch} 2>&1) & done; wait'
    return [BUSYBOX, "sh", "-c", script, "sh", *(f"{key}={host}" for key, host in hosts.items())]
