"""A flag for each setting of site.yml."""

from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.trust import PublicKeyOption, TrustOption

if TYPE_CHECKING:
    from ...inventory.sitefile import SiteFile

DEFAULT_SITE = Path("site.yml")
# The key of site.yml that each flag sets.
_FILES = ("input", "mapping", "omnia_config", "ha_config", "network_spec", "storage_config")
KEYS = {
    **{name: f"omnia.{name}" for name in _FILES},
    **{f"omnia_{name}": f"omnia.{name}" for name in ("authorized_keys", "address", "share", "pool")},
    "control_plane": "nodes",
    "cluster_name": "cluster.name",
    **{name: f"cluster.{name}" for name in ("vip", "pod_cidr", "service_cidr", "cni", "node_names")},
    **{
        name: f"network.{name}"
        for name in ("prefix", "dhcp", "gateway", "dns", "ntp", "search", "mtu", "vlan")
    },
    **{name: name for name in ("release", "key", "trust", "profile", "state")},
    **{f"ssh_{name}": f"ssh.{name}" for name in ("user", "port", "identity", "config", "jump")},
    **{name: f"ssh.{name}" for name in ("authorized_keys", "known_hosts", "accept_new_host_keys")},
    **{name: f"telemetry.{name}" for name in ("events_url", "metrics_url")},
}


def _flag(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


@dataclass(frozen=True)
class InventoryFlags:
    """Those that say what the nodes and their networks are."""

    site: Annotated[Path | None, _flag("FILE", "The site file. Default: site.yml, if it is there.")] = None
    input: Annotated[Path | None, _flag("DIR", "The folder with Omnia's own files.")] = None
    mapping: Annotated[Path | None, _flag("FILE", "Omnia's pxe_mapping_file.csv.")] = None
    omnia_config: Annotated[Path | None, _flag("FILE", "Omnia's omnia_config.yml.")] = None
    ha_config: Annotated[Path | None, _flag("FILE", "Omnia's high_availability_config.yml.")] = None
    network_spec: Annotated[Path | None, _flag("FILE", "Omnia's network_spec.yml.")] = None
    control_plane: Annotated[
        list[str] | None, _flag("NAME,ADDRESS[,MAC]", "A node, without a mapping file; may be repeated.")
    ] = None
    cluster_name: Annotated[str | None, _flag("NAME", "The cluster's name.")] = None
    vip: Annotated[str | None, _flag("ADDRESS", "The API's virtual address.")] = None
    pod_cidr: Annotated[str | None, _flag("NETWORK", "The pods' network.")] = None
    service_cidr: Annotated[str | None, _flag("NETWORK", "The Services' network.")] = None
    cni: Annotated[str | None, _flag("builtin|external", "The pod network.")] = None
    node_names: Annotated[str | None, _flag("address|hostname", "What nodes register as.")] = None
    prefix: Annotated[str | None, _flag("BITS", "The admin subnet's prefix length or netmask.")] = None
    dhcp: Annotated[bool | None, typer.Option("--dhcp/--static", help="How nodes get their addresses.")] = (
        None
    )
    gateway: Annotated[str | None, _flag("ADDRESS", "The default route.")] = None
    dns: Annotated[list[str] | None, _flag("ADDRESS", "A name server; may be repeated.")] = None
    ntp: Annotated[list[str] | None, _flag("HOST", "A time server; may be repeated.")] = None
    settings: Annotated[
        list[str] | None, _flag("KEY=VALUE", "Any key of site.yml, as in ssh.user=ops.", "--set")
    ] = None

    def site_path(self) -> Path | None:
        return self.site or (DEFAULT_SITE if DEFAULT_SITE.exists() else None)

    def read(self) -> "SiteFile":
        """site.yml, if there is one, with the flags laid over it."""
        from ...inventory.sitefile import read_site_file

        given = {each.name: getattr(self, each.name) for each in fields(self) if each.name in KEYS}
        given = {name: value for name, value in given.items() if value is not None and value != []}
        flags = {KEYS[name]: f"--{name.replace('_', '-')}" for name in given}
        overrides = {KEYS[name]: _from_here(value) for name, value in given.items()}
        if self.control_plane:
            overrides["nodes"] = [_node(text) for text in self.control_plane]
        for text in self.settings or ():
            key, overrides[key] = _setting(text)
            flags[key] = f"--set {key}"
        # A flag also displaces the file's other way to say the same.
        displaced: dict[str, object] = {}
        if self.input:
            displaced |= {f"omnia.{name}": None for name in _FILES}
        if self.input or self.mapping:
            displaced |= {"nodes": None, "worker_nodes": None}
        if self.control_plane:
            displaced |= {"omnia.mapping": None, "vms": None}
        if overrides.keys() & {"key", "trust"}:
            displaced |= {"key": None, "trust": None}
        return read_site_file(self.site_path(), displaced | overrides, flags)


@dataclass(frozen=True)
class SiteFlags(InventoryFlags):
    release: Annotated[list[Path] | None, _flag("DIR", "A release folder; may be repeated.")] = None
    key: PublicKeyOption = None
    trust: TrustOption = None
    profile: Annotated[str | None, _flag("NAME", "Another profile of the release.")] = None
    state: Annotated[Path | None, _flag("DIR", "Where seeds, events and metrics are kept.")] = None
    ssh_user: Annotated[str | None, _flag("NAME", "The guests' user.")] = None
    ssh_port: Annotated[int | None, _flag("PORT", "The guests' SSH port.")] = None
    ssh_identity: Annotated[Path | None, _flag("FILE", "The private key to log in with.")] = None
    ssh_config: Annotated[Path | None, _flag("FILE", "An OpenSSH client configuration.")] = None
    ssh_jump: Annotated[str | None, _flag("[USER@]HOST[:PORT]", "A jump host.")] = None
    authorized_keys: Annotated[list[Path] | None, _flag("FILE", "Public keys that seeds let in.")] = None
    known_hosts: Annotated[Path | None, _flag("FILE", "The guests' host keys.")] = None
    accept_new_host_keys: Annotated[
        bool | None, typer.Option("--accept-new-host-keys", help="Trust an unknown host key on first use.")
    ] = None
    events_url: Annotated[str | None, _flag("URL", "Where to push events.")] = None
    metrics_url: Annotated[str | None, _flag("URL", "Where to push metrics.")] = None
    _: KW_ONLY
    search: Annotated[list[str] | None, _flag("DOMAIN", "A search domain; may be repeated.")] = None
    mtu: Annotated[int | None, _flag("BYTES", "The admin NIC's MTU.")] = None
    vlan: Annotated[int | None, _flag("TAG", "The admin VLAN, if the guests must tag it.")] = None
    storage_config: Annotated[Path | None, _flag("FILE", "Omnia's storage_config.yml.")] = None
    omnia_authorized_keys: Annotated[list[Path] | None, _flag("FILE", "The OIM's keys, for root.")] = None
    omnia_address: Annotated[str | None, _flag("ADDRESS", "From where those keys log in.")] = None
    omnia_share: Annotated[str | None, _flag("HOST:/PATH", "The Kubernetes NFS share.")] = None
    omnia_pool: Annotated[str | None, _flag("FIRST-LAST", "MetalLB's addresses.")] = None


def _from_here(value: object) -> object:
    """A path in a flag is relative to the working folder, and one in site.yml to that file."""
    if isinstance(value, list):
        return [_from_here(each) for each in value]
    return (
        str(value if str(value).startswith("~") else value.absolute()) if isinstance(value, Path) else value
    )


def _node(text: str) -> dict[str, str]:
    return dict(zip(("hostname", "address", "mac"), text.split(",", 2), strict=False))


def _setting(text: str) -> tuple[str, object]:
    from ...core.findings import Failure, Finding, Stage

    key, equals, value = text.partition("=")
    if not equals or not all(key.split(".")):
        message = f"--set {text} is not KEY=VALUE."
        raise Failure(Finding(Stage.INPUT, message, "Write it as in --set ssh.user=ops.", field="--set"))
    return key, value or None
