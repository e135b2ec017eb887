"""What a hardened node has beyond kubeadm's defaults. None of it reaches the workers' kubelets."""

import json
from collections.abc import Mapping
from typing import Any

from ....core.documents import dump_yaml
from ....inventory.networkd import HEADER
from ...checks.cis.rules import CIPHERS
from ...onguest.kube import AUDIT_POLICY, KUBELET_HARDENING
from ...ssh.remote import File

_AUDIT_LOGS = "/var/log/kubernetes/audit"
_ADMISSION = str(AUDIT_POLICY.with_name("admission.yaml"))
_ENABLED, _ADMISSION_FLAG = "enable-admission-plugins", "admission-control-config-file"
API_PATHS = (str(AUDIT_POLICY), _ADMISSION)
KUBEADM_PLUGINS = "NodeRestriction"
_FLAGS = {
    "api_server": {
        "profiling": "false",
        "tls-cipher-suites": ",".join(CIPHERS),
        "service-account-extend-token-expiration": "false",
        "audit-policy-file": str(AUDIT_POLICY),
        "audit-log-path": f"{_AUDIT_LOGS}/audit.log",
        # Eleven files of 100 MB at the most, on a disk of at least 20 GiB.
        "audit-log-maxage": "30",
        "audit-log-maxbackup": "10",
        "audit-log-maxsize": "100",
        _ADMISSION_FLAG: _ADMISSION,
    },
    "controller_manager": {"profiling": "false", "terminated-pod-gc-threshold": "1000"},
    "scheduler": {"profiling": "false"},
}
PROGRAMS = tuple(_FLAGS)
VOLUMES = [
    {"name": name, "hostPath": path, "mountPath": path, "readOnly": fixed, "pathType": "DirectoryOrCreate"}
    for name, path, fixed in (
        ("hardening", str(AUDIT_POLICY.parent), True),
        ("audit-log", _AUDIT_LOGS, False),
    )
]
KUBELET: dict[str, Any] = {"tlsCipherSuites": CIPHERS, "podPidsLimit": 16384, "seccompDefault": True}
# A patch is the node's own. The cluster's kubelet configuration is also that of Omnia's workers.
KUBELET_PATCH = File(str(KUBELET_HARDENING), json.dumps(KUBELET) + "\n")


def arguments(program: str, given: Mapping[str, str]) -> dict[str, str]:
    """Ours with the site's, which win. Its admission plugins join ours, less those that cannot run."""
    flags = {**_FLAGS.get(program, {}), **given}
    if program == "api_server":
        unwanted = given.get("disable-admission-plugins", "").split(",")
        unwanted += ["EventRateLimit"] * (_ADMISSION_FLAG in given)  # it does not start without its limits
        ours = [
            p for p in ("NodeRestriction", "DenyServiceExternalIPs", "EventRateLimit") if p not in unwanted
        ]
        plugins = dict.fromkeys(filter(None, [*ours, *given.get(_ENABLED, "").split(",")]))
        if [*plugins] != [KUBEADM_PLUGINS]:
            flags[_ENABLED] = ",".join(plugins)
    return flags


def _rule(level: str, *resources: tuple[str, str], **who: list[str]) -> dict[str, Any]:
    named = [{"group": group, "resources": names.split()} for group, names in resources]
    return {"level": level, **who} | ({"resources": named} if named else {})


def _policy() -> dict[str, Any]:
    """The first rule that matches decides. Only RBAC's bodies are logged: any other may hold a secret."""
    reads, nodes = ["get", "list", "watch"], ["system:nodes"]
    own = ["system:kube-controller-manager", "system:kube-scheduler"]
    own += ["system:serviceaccount:kube-system:kube-proxy", "system:serviceaccount:kube-system:coredns"]
    routine = ("coordination.k8s.io", "leases"), ("", "events"), ("events.k8s.io", "events")
    rules = [
        _rule("None", nonResourceURLs=["/healthz*", "/livez*", "/readyz*", "/version"]),
        _rule(
            "Metadata",
            ("", "secrets configmaps serviceaccounts/token"),
            ("authentication.k8s.io", "tokenreviews"),
        ),
        # What the cluster does all day would push all else out of the log.
        _rule("None", users=["system:apiserver"]),
        _rule("None", users=own, verbs=reads),
        _rule("None", userGroups=nodes, verbs=reads),
        _rule("None", *routine, users=own),
        _rule("None", *routine, userGroups=[*nodes, "system:serviceaccounts"]),
        _rule("None", ("", "nodes/status pods/status"), userGroups=nodes),
        _rule(
            "Request",
            ("rbac.authorization.k8s.io", "roles rolebindings clusterroles clusterrolebindings"),
            verbs=["create", "update", "patch", "delete", "deletecollection"],
        ),
        _rule("Metadata"),
    ]
    omitted = {"omitStages": ["RequestReceived"], "omitManagedFields": True}
    return {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", **omitted, "rules": rules}


def api_files() -> list[File]:
    # For each user, and so each kubelet: twice what a kubelet or the scheduler allows itself.
    limits = {
        "apiVersion": "eventratelimit.admission.k8s.io/v1alpha1",
        "kind": "Configuration",
        "limits": [{"type": "User", "qps": 100, "burst": 200, "cacheSize": 10000}],
    }
    admission = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "EventRateLimit", "configuration": limits}],
    }
    documents = {str(AUDIT_POLICY): _policy(), _ADMISSION: admission}
    return [File(path, HEADER + dump_yaml(document), 0o600) for path, document in documents.items()]
