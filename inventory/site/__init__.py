"""A site: its releases, its SSH settings, its network, and the nodes to configure."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, TypeAdapter, ValidationError

from ...core.documents import Model, scalars
from ...core.telemetry import Push
from ..values import Address, Hostname, Mac, OneOrMore, SitePath, Words
from .addons import Addons as Addons
from .cluster import Cluster as Cluster
from .images import Images as Images
from .images import Workers as Workers
from .kinds import applied, fixed, local, seed_only
from .network import Network as Network
from .network import Proxy
from .omnia import OmniaFiles as OmniaFiles

LabAdjustment = Literal["one-vcpu", "patience"]


class Node(Model):
    hostname: Annotated[Hostname, applied("fixed with `node_names: hostname`", "from the mapping")]
    address: Annotated[
        Address, fixed("of each of the 1, 3 or 5 `nodes`; the first starts the cluster", "from the mapping")
    ]
    mac: Annotated[Mac | None, seed_only("of the admin NIC", "from the mapping")] = None


class Ssh(Model):
    user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$"), seed_only("the user, with sudo")] = (
        "omnia"
    )
    port: Annotated[
        Annotated[int, Field(ge=1, le=65535)] | None, local("where to connect; sshd stays on 22", "22")
    ] = None
    identity: Annotated[SitePath | None, local("the private key", "ssh-agent and the usual keys")] = None
    authorized_keys: Annotated[
        OneOrMore[SitePath],
        applied(
            "files of the public keys that log in as `ssh.user`",
            "the identity's, or else `~/.ssh/id_{ed25519,ecdsa,rsa}.pub`",
        ),
    ] = Field(default_factory=list)
    known_hosts: Annotated[SitePath | None, local("the nodes' host keys", "the one that `seed` writes")] = (
        None
    )
    config: Annotated[SitePath | None, local("OpenSSH's settings", "`~/.ssh/config`")] = None
    jump: Annotated[str | None, local("`[user@]host[:port]`")] = None
    accept_new_host_keys: Annotated[bool, local("trust on first use")] = False


class ReleaseSettings(Model):
    """The part of a site that says which releases it trusts, and can be read before the rest."""

    format: Annotated[Literal[1], local("the file format's version")] = 1
    release: Annotated[
        OneOrMore[SitePath], local("release folders that guests may come from; seeds use the first")
    ] = Field(default_factory=list)
    supplements: Annotated[
        OneOrMore[SitePath], local("later rescans and withdrawals, beside those in a release's own folder")
    ] = Field(default_factory=list)
    key: Annotated[SitePath | None, local("the release's public key")] = None
    trust: Annotated[SitePath | None, local("a trust file, in place of `key`")] = None
    profile: Annotated[str | None, local("another profile of the release", "the disk's own")] = None
    lab_adjustments: Annotated[list[LabAdjustment], local("refused outside the lab")] = Field(
        default_factory=list
    )


class Site(ReleaseSettings):
    omnia: OmniaFiles = Field(default_factory=OmniaFiles)
    state: Annotated[SitePath, local("the folder for seeds, identities, events and metrics")] = Field(
        default=Path("omnia-guest-state"), validate_default=True
    )
    ssh: Ssh = Field(default_factory=Ssh)
    network: Network = Field(default_factory=Network)
    proxy: Annotated[Proxy | None, applied("`{url, no_proxy}`, through which the nodes pull images")] = None
    ca_certificates: Annotated[OneOrMore[SitePath], applied("further CAs that the nodes trust")] = Field(
        default_factory=list
    )
    telemetry: Annotated[Push, local("where to push: `telemetry.events_url` and `telemetry.metrics_url`")] = (
        Field(default_factory=Push)
    )
    cluster: Cluster
    nodes: Annotated[list[Node], Field(min_length=1)]
    worker_nodes: Annotated[
        list[Node],
        local("`service_kube_node` hosts; only those in `vms` are ever contacted", "from the mapping"),
    ] = Field(default_factory=list)
    vms: Annotated[
        Words[Hostname], local("the hostnames of other groups' nodes that are VMs of the disk, for `--group`")
    ] = Field(default_factory=list)
    workers: Workers = Field(default_factory=Workers)
    images: Images = Field(default_factory=Images)
    addons: Addons = Field(default_factory=Addons)

    _whole: "Site | None" = PrivateAttr(None)

    def of_group(self, nodes: list[Node]) -> "Site":
        """The same site, with another group's VMs as its `nodes`."""
        narrowed = self.model_copy(update={"nodes": nodes})
        narrowed._whole = self
        return narrowed

    @property
    def control_plane(self) -> "Site":
        return self._whole or self

    @property
    def is_control_plane(self) -> bool:
        return self._whole is None

    @property
    def omnia_workers(self) -> list[Node]:
        """Those that Omnia provisions."""
        vms = set(self.vms)
        return [node for node in self.worker_nodes if node.hostname not in vms]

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
