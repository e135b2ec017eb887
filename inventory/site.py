"""A site: its releases, its SSH settings, its network, and the nodes to configure."""

import re
from collections.abc import Callable
from functools import cache
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from ..core.documents import Model, scalars
from ..core.images.image_names import HOST, PART
from ..core.telemetry import Push
from .values import Address, Cidr, Hostname, Mac, OneOrMore, Prefix, SitePath, Words, server


def _fits(pattern: str, text: str) -> bool:
    match = re.fullmatch(pattern, text) if len(text) <= 200 else None
    return match is not None and 0 < int(match["port"] or 443) < 65536


def _repository(text: str) -> str:
    name = text.strip().lower().removeprefix("https://").rstrip("/")
    host = name.partition("/")[0]
    # A runtime takes a first part with no dot or port for a Docker Hub account.
    if not _fits(f"{HOST}(?:/{PART})*", name) or not re.search("[.:]", host):
        raise ValueError("write HOST[:PORT][/PATH] with no tag, as in oim.example:2225/omnia-guest")
    if host == "registry.k8s.io":
        raise ValueError("the bundled images must not pass for upstream's; name a path in your own registry")
    return name


def _mirror(text: str) -> str:
    url = text.strip().lower().rstrip("/").removesuffix("/v2")
    url = url if "://" in url else f"https://{url}"
    if not _fits(f"https?://{HOST}", url):
        raise ValueError("write [https://]HOST[:PORT] with no path or password, as in oim.example:2225")
    return url


def _version(value: object) -> str:
    # Unquoted, 1.30 arrives as the number 1.3.
    text = f"{value:.2f}" if isinstance(value, float) and round(value, 2) == value else str(value)
    if not (match := re.fullmatch(r"v?(1\.\d{1,3}(?:\.\d{1,3})?)(?:[-+][\w.+-]+)?", text.strip().lower())):
        raise ValueError("write a Kubernetes version, as in 1.34 or 1.34.1")
    return match[1]


class Images(Model):
    repository: Annotated[str, AfterValidator(_repository)] | None = None  # where workers pull ours from
    mirror: Annotated[str, AfterValidator(_mirror)] | None = None  # asked in place of every other registry
    ca: SitePath | None = None  # of both


class Workers(Model):
    version: Annotated[str, BeforeValidator(_version)] | None = None  # of their kubelet and kubeadm


class Addons(Model):
    """Manifest files, applied in this order."""

    network: OneOrMore[SitePath] = Field(default_factory=list)  # for `cni: external`
    manifests: OneOrMore[SitePath] = Field(default_factory=list)


LabAdjustment = Literal["one-vcpu", "patience"]


class Node(Model):
    hostname: Hostname
    address: Address
    mac: Mac | None = None


class Cluster(Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")] = "service_cluster"
    vip: Address
    pod_cidr: Cidr = IPv4Network("10.233.64.0/18")
    service_cidr: Cidr = IPv4Network("10.233.0.0/18")
    cni: Literal["builtin", "external"] = "builtin"
    node_names: Literal["address", "hostname"] = "address"


class Network(Model):
    prefix: Prefix = 24
    dhcp: bool = False
    gateway: Address | None = None
    dns: Words[Address] = Field(default_factory=list)
    ntp: Words[Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]{1,253}$"), AfterValidator(server)]] = Field(
        default_factory=list
    )


class Ssh(Model):
    user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$")] = "omnia"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    identity: SitePath | None = None  # left out: ssh-agent and OpenSSH's usual keys
    authorized_keys: OneOrMore[SitePath] = Field(default_factory=list)  # left out: the identity's .pub
    known_hosts: SitePath | None = None  # left out: the one that `seed` writes
    config: SitePath | None = None  # left out: ~/.ssh/config
    jump: str | None = None  # [user@]host[:port]
    accept_new_host_keys: bool = False


class OmniaFiles(Model):
    input: SitePath | None = None  # the folder in which to find those that are not named
    mapping: SitePath | None = None
    omnia_config: SitePath | None = None
    ha_config: SitePath | None = None
    network_spec: SitePath | None = None


class ReleaseSettings(Model):
    """The part of a site that says which releases it trusts, and can be read before the rest."""

    format: Literal[1] = 1
    release: OneOrMore[SitePath] = Field(default_factory=list)
    key: SitePath | None = None
    trust: SitePath | None = None
    profile: str | None = None  # a profile of the release; left out: the one that the disk was built for
    lab_adjustments: list[LabAdjustment] = Field(default_factory=list)


class Site(ReleaseSettings):
    omnia: OmniaFiles = Field(default_factory=OmniaFiles)
    state: SitePath = Field(default=Path("omnia-guest-state"), validate_default=True)
    ssh: Ssh = Field(default_factory=Ssh)
    network: Network = Field(default_factory=Network)
    telemetry: Push = Field(default_factory=Push)
    cluster: Cluster
    nodes: Annotated[list[Node], Field(min_length=1)]  # the control plane; the first runs `kubeadm init`
    worker_nodes: list[Node] = Field(default_factory=list)  # never configured; they join by `join-command`
    workers: Workers = Field(default_factory=Workers)
    images: Images = Field(default_factory=Images)
    addons: Addons = Field(default_factory=Addons)

    @property
    def seeds(self) -> Path:
        return self.state / "seeds"

    @property
    def known_hosts(self) -> Path:
        return self.ssh.known_hosts or self.seeds / "known_hosts"


@cache
def reader_of(model: type[Model], key: str) -> Callable[[object], Any]:
    """Reads one value as the model's key would, so that it can be judged though other keys are wrong."""
    adapter: TypeAdapter[Any] = TypeAdapter(model.model_fields[key].rebuild_annotation())

    def read(value: object) -> Any:
        try:
            return scalars.validated(adapter.validate_python, value)
        except ValidationError as invalid:
            raise ValueError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None

    return read
