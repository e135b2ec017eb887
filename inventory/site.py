"""A site: its releases, its SSH settings, its network, and the nodes to configure."""

from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..core.documents import Model
from ..core.telemetry import Push
from .values import Hostname, Mac, OneOrMore, SitePath

LabAdjustment = Literal["one-vcpu", "patience"]


class Node(Model):
    hostname: Hostname
    address: IPv4Address
    mac: Mac | None = None


class Cluster(Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")] = "service_cluster"
    vip: IPv4Address
    pod_cidr: IPv4Network = IPv4Network("10.233.64.0/18")
    service_cidr: IPv4Network = IPv4Network("10.233.0.0/18")
    cni: Literal["builtin", "external"] = "builtin"
    node_names: Literal["address", "hostname"] = "address"


class Network(Model):
    prefix: Annotated[int, Field(ge=8, le=30)] = 24
    dhcp: bool = False
    gateway: IPv4Address | None = None
    dns: OneOrMore[IPv4Address] = Field(default_factory=list)
    ntp: OneOrMore[Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]{1,253}$")]] = Field(default_factory=list)


class Ssh(Model):
    user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$")] = "omnia"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    identity: SitePath | None = None  # left out: ssh-agent and OpenSSH's usual keys
    authorized_keys: OneOrMore[SitePath] = Field(default_factory=list)  # left out: the identity's .pub
    known_hosts: SitePath | None = None  # left out: the one that `seed` writes
    config: SitePath | None = None  # left out: ~/.ssh/config
    jump: str | None = None  # [user@]host[:port]
    accept_new_host_keys: bool = False


class Site(Model):
    format: Literal[1] = 1
    release: OneOrMore[SitePath] = Field(default_factory=list)
    key: SitePath | None = None
    trust: SitePath | None = None
    state: SitePath = Field(default=Path("omnia-guest-state"), validate_default=True)
    ssh: Ssh = Field(default_factory=Ssh)
    network: Network = Field(default_factory=Network)
    telemetry: Push = Field(default_factory=Push)
    cluster: Cluster
    nodes: Annotated[list[Node], Field(min_length=1)]  # the control plane; the first runs `kubeadm init`
    lab_adjustments: list[LabAdjustment] = Field(default_factory=list)

    @property
    def seeds(self) -> Path:
        return self.state / "seeds"

    @property
    def known_hosts(self) -> Path:
        return self.ssh.known_hosts or self.seeds / "known_hosts"
