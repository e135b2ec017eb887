"""`cluster.extra_args` in site.yml, and the arguments that a site may not set."""

import re
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from ...core.documents import Model
from ..values import Scalar
from .kinds import applied

_NEEDED = "the cluster depends on the value that omnia-guest gives it"
# By program: patterns of the arguments that are ours, with the key to use in their place.
_OURS: dict[str, dict[str, str | None]] = {
    "api_server": {
        "oidc-issuer-url oidc-client-id oidc-ca-file oidc-username-* oidc-groups-*": "cluster.oidc",
        "service-cluster-ip-range": "cluster.service_cidr",
        "advertise-address bind-address secure-port anonymous-auth authorization-mode authorization-config "
        "client-ca-file tls-cert-file tls-private-key-file encryption-provider-config etcd-servers "
        "etcd-cafile etcd-certfile etcd-keyfile etcd-prefix enable-bootstrap-token-auth kubelet-client-* "
        "proxy-client-* requestheader-* service-account-key-file service-account-signing-key-file": None,
    },
    "controller_manager": {
        "cluster-cidr": "cluster.pod_cidr",
        "service-cluster-ip-range": "cluster.service_cidr",
        "cluster-name": "cluster.name",
        "*kubeconfig secure-port leader-elect allocate-node-cidrs node-cidr-mask-size* *ca-file "
        "cluster-signing-cert-file cluster-signing-key-file service-account-private-key-file": None,
    },
    "scheduler": {"*kubeconfig secure-port leader-elect": None},
    "etcd": {
        "name data-dir wal-dir config-file force-new-cluster initial-cluster* initial-advertise-peer-urls "
        "advertise-client-urls listen-client-urls listen-peer-urls *cert-file *key-file *trusted-ca-file "
        "*client-cert-auth": None
    },
    "kubelet": {
        "node-labels": "cluster.node_labels",
        "hostname-override": "cluster.node_names",
        "resolv-conf": "network.dns",
        "node-ip config *kubeconfig container-runtime-endpoint cgroup-driver pod-manifest-path root-dir "
        "cert-dir client-ca-file port healthz-* cluster-dns cluster-domain register-node": None,
    },
}


def _plain(name: str) -> str:
    """Kubernetes' programs read _ as -."""
    return name.removeprefix("--").replace("_", "-")


def _name(program: str, text: str) -> str:
    name = _plain(text)
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,99}", name):
        raise ValueError("write each argument as `name: value`, as in `audit-log-maxage: 30`")
    for patterns, key in _OURS[program].items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            raise ValueError(f"this argument is not yours to set: {f'use {key}' if key else _NEEDED}")
    return name


def _once_each(arguments: object) -> object:
    names = [_plain(str(name)) for name in arguments] if isinstance(arguments, dict) else []
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]} is set twice")
    return arguments


def _of(program: str) -> AfterValidator:
    return AfterValidator(partial(_name, program))


class ExtraArgs(Model):
    api_server: Annotated[
        dict[Annotated[str, _of("api_server")], Scalar], applied("arguments, each as `name: value`")
    ] = Field(default_factory=dict)
    controller_manager: Annotated[
        dict[Annotated[str, _of("controller_manager")], Scalar], applied("the same")
    ] = Field(default_factory=dict)
    scheduler: Annotated[dict[Annotated[str, _of("scheduler")], Scalar], applied("the same")] = Field(
        default_factory=dict
    )
    etcd: Annotated[dict[Annotated[str, _of("etcd")], Scalar], applied("the same")] = Field(
        default_factory=dict
    )
    kubelet: Annotated[
        dict[Annotated[str, _of("kubelet")], Scalar], applied("the same, on the control plane alone")
    ] = Field(default_factory=dict)

    _once_each = field_validator("*", mode="before")(_once_each)

    def of(self, program: str) -> dict[str, str]:
        return {name: str(value) for name, value in getattr(self, program).items()}
