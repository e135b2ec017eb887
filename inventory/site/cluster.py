"""`cluster` in site.yml."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ...core.documents import Model
from .. import values
from ..values import Address, Cidr, Hostname, Line, SitePath, Words
from .arguments import ExtraArgs
from .kinds import applied, fixed

_UNITS = {"m": 60, "h": 3600, "d": 86400}
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_KUBERNETES_OWN = re.compile(
    r"(beta\.)?kubernetes\.io/(hostname|arch|os)|node-role\.kubernetes\.io/control-plane"
    r"|node\.kubernetes\.io/exclude-from-external-load-balancers"
)


def _api_name(text: str) -> str:
    if re.fullmatch(r"[\d.]+", text):
        return str(values.address(text))
    return "*." * text.startswith("*.") + values.domain(text.removeprefix("*."))


def _label_name(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if not re.fullmatch(_LABEL, name) or (slash and values.domain(prefix) != prefix):
        raise ValueError("a label is [DOMAIN/]NAME, with up to 63 letters, digits and inner - _ . in NAME")
    if _KUBERNETES_OWN.fullmatch(text):
        raise ValueError("Kubernetes sets this label itself")
    return text


def _label_value(value: str | bool) -> str:
    if not re.fullmatch(f"(?:{_LABEL})?", str(value)):
        raise ValueError('a value has up to 63 letters, digits and inner - _ .; write an empty one as ""')
    return str(value)


def _issuer(text: str) -> str:
    if not re.fullmatch(r"https://[^\s/?#@]+(/[^\s?#]*)?", text):
        raise ValueError("write https://HOST[/PATH], exactly as the tokens' `iss` has it")
    return text


Labels = dict[
    Annotated[str, AfterValidator(_label_name)], Annotated[values.Scalar, AfterValidator(_label_value)]
]


class Oidc(Model):
    issuer_url: Annotated[Line, AfterValidator(_issuer)]
    client_id: Line
    username_claim: Line | None = None
    username_prefix: Line | None = None
    groups_claim: Line | None = None
    groups_prefix: Line | None = None
    ca: SitePath | None = None


def _seconds(period: str) -> int:
    return int(period[:-1]) * _UNITS[period[-1]]


def _period(value: str | bool) -> str:
    if not (
        re.fullmatch(r"[0-9]{1,5}[mhd]", text := str(value)) and 60 <= _seconds(text) <= 30 * _UNITS["d"]
    ):
        raise ValueError("write minutes, hours or days, such as 30m, 6h or 1d, from 1m to 30d")
    return text


class Snapshots(Model):
    every: Annotated[values.Scalar, AfterValidator(_period)]
    keep: Annotated[int, Field(ge=1, le=1000)] = 7

    @property
    def seconds(self) -> int:
        return _seconds(str(self.every))


class Cluster(Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"), fixed("the cluster's name")] = (
        "service_cluster"
    )
    vip: Annotated[Address, fixed("the API's virtual IP address (VIP): free, and in the nodes' subnet")]
    pod_cidr: Annotated[Cidr, fixed("each node takes a /24")] = IPv4Network("10.233.64.0/18")
    service_cidr: Annotated[Cidr, fixed("from /12 to /28")] = IPv4Network("10.233.0.0/18")
    cni: Annotated[
        Literal["builtin", "external"],
        fixed("`builtin` or `external`; you must choose if Omnia's files set `k8s_cni`"),
    ] = "builtin"
    node_names: Annotated[
        Literal["address", "hostname"], fixed("`address`, as Omnia registers nodes, or `hostname`")
    ] = "address"
    kube_proxy_mode: Annotated[
        Literal["iptables", "nftables"] | None,
        applied(
            "`iptables` or `nftables`; left out, a cluster keeps the mode that it has",
            "`iptables` with `cni: external`, else `nftables`",
        ),
    ] = None
    hardening: Annotated[
        bool | None,
        applied("the [CIS settings](hardening.md); left out, a cluster keeps what it has", "`true` when new"),
    ] = None
    api_names: Annotated[
        Words[Annotated[str, AfterValidator(_api_name)]],
        Field(max_length=100),
        applied("further DNS names and addresses in the API's certificate"),
    ] = Field(default_factory=list)
    oidc: Annotated[
        Oidc | None,
        applied(
            "`{issuer_url, client_id}`, and optionally `username_claim`, `username_prefix`, `groups_claim`, "
            "`groups_prefix` and the issuer's `ca`"
        ),
    ] = None
    extra_args: ExtraArgs = Field(default_factory=ExtraArgs)
    node_labels: Annotated[Labels, applied("labels of every control-plane node")] = Field(
        default_factory=dict
    )
    labels_by_node: Annotated[dict[Hostname, Labels], applied("further labels, by hostname")] = Field(
        default_factory=dict
    )
    snapshots: Annotated[
        Snapshots | None,
        applied("`{every: 6h, keep: 7}`: each node [saves etcd](maintenance.md#on-a-schedule) that often"),
    ] = None
