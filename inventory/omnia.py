"""Omnia's YAML files, read for the few settings that a site needs. Other keys are Omnia's own business."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..core import documents
from ..core.documents import Document, Key, slips
from ..core.findings import Failure, Finding, raise_on_errors
from . import values
from .places import Place, Placed
from .site import Cluster, Network, OmniaFiles, reader_of

Keys = tuple[Key, ...]
_CLUSTERS, _HA = "service_k8s_cluster", "service_k8s_cluster_ha"
_KEYS_OF_1_X = {"k8s_cni", "k8s_service_addresses", "k8s_version", "scheduler", "mariadb_password"}


@dataclass
class Settings:
    """Values by the site's key, such as `cluster.vip`. Those under `omnia.` have names of their own."""

    values: dict[str, Placed] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    overridden: Collection[str] = ()  # keys that the site sets itself, so that Omnia's may be anything
    unreadable: set[str] = field(default_factory=set)  # keys whose bad value is among the findings

    def get(self, key: str) -> Any:
        return self.values[key].value if key in self.values else None

    def take(self, key: str, document: Document, at: Keys, parse: Callable[[Any], object]) -> None:
        """Omnia's templates write a setting that is not set as "" or []."""
        value, place = _dig(document.data, at), Place.at(document, *at)
        if key not in self.overridden and (slipped := list(_slips(document, at))):
            self.findings += [each for each in slipped if each not in self.findings]
            self.unreadable.add(key)
        if value is None or value == [] or (isinstance(value, str) and not value.strip()):
            return
        try:
            self.values[key] = Placed(parse(value), place)
        except ValueError as error:
            if key not in self.overridden:
                self.findings.append(place.invalid(value, error))
                self.unreadable.add(key)


def read_omnia_config(path: Path, settings: Settings) -> None:
    document = _read(path)
    top = Place.at(document, _CLUSTERS)
    if _CLUSTERS not in document.data and _KEYS_OF_1_X & set(document.data):
        message = f"This is a pre-2.0 omnia_config.yml (Omnia 1.x): it has no {_CLUSTERS}."
        raise Failure(top.finding(message, "Give the file of Omnia 2.0 or later."))
    if not {_CLUSTERS, "slurm_cluster"} & set(document.data):
        message = f"This is not Omnia's omnia_config.yml: it has no {_CLUSTERS}."
        raise Failure(top.finding(message, "Check that it is the right file."))
    deployed = [at for at in _entries(document, _CLUSTERS) if _is_deployed(document, at)]
    fix = "Set `deployment: true` in exactly one entry."
    if not deployed:
        settings.findings.append(top.finding(f"No entry of {_CLUSTERS} is deployed.", fix, error=False))
        return
    if len(deployed) > 1:
        place = Place.at(document, *deployed[1], "deployment")
        raise Failure(place.finding(f"{len(deployed)} entries of {_CLUSTERS} are deployed.", fix))
    at = deployed[0]
    settings.values["omnia.cluster"] = Placed(True, Place.at(document, *at))
    settings.take("cluster.name", document, (*at, "cluster_name"), _name)
    settings.take("cluster.vip", document, (*at, "virtual_ip_address"), values.address)
    settings.take("cluster.pod_cidr", document, (*at, "k8s_pod_network_cidr"), values.network)
    settings.take("cluster.service_cidr", document, (*at, "k8s_service_addresses"), values.network)
    settings.take("omnia.cni", document, (*at, "k8s_cni"), lambda value: _text(value).lower())
    settings.take("omnia.pool", document, (*at, "pod_external_ip_range"), values.address_range)
    if name := _dig(document.data, (*at, "nfs_storage_name")):  # judged only if the share is wanted
        settings.values["omnia.share_name"] = Placed(
            str(name).strip(), Place.at(document, *at, "nfs_storage_name")
        )


def read_ha_config(path: Path, settings: Settings) -> None:
    """After `read_omnia_config`, whose cluster name picks the entry. `enable_k8s_ha` does not matter:
    Omnia serves the API at the VIP either way."""
    document = _read(path)
    top = Place.at(document, _HA)
    if not any(str(key).endswith("_ha") for key in document.data):
        message = f"This is not Omnia's high_availability_config.yml: it has no {_HA}."
        raise Failure(top.finding(message, "Check that it is the right file."))
    name, inline = settings.get("cluster.name"), settings.values.get("cluster.vip")
    named = {at: str(_get(document, *at, "cluster_name") or "") for at in _entries(document, _HA)}
    entries = [at for at, written in named.items() if not name or written.strip() in (name, "")]
    if len(entries) > 1:
        message = f"{len(entries)} entries of {_HA} could be the cluster's."
        fix = "Keep one entry for each cluster_name, and give omnia_config.yml, which says which is deployed."
        raise Failure(Place.at(document, *entries[1]).finding(message, fix))
    if not entries:
        if named and not inline:
            message = f"No entry of {_HA} has the cluster_name {name}, only: {', '.join(named.values())}."
            settings.findings.append(top.finding(message, "Use the name that omnia_config.yml deploys."))
            settings.unreadable.add("cluster.vip")
        return
    settings.take("cluster.name", document, (*entries[0], "cluster_name"), _name)
    settings.take("cluster.vip", document, (*entries[0], "virtual_ip_address"), values.address)
    if inline and (vip := settings.values["cluster.vip"]).value != inline.value:
        message = f"The VIP is {vip.value} here, but {inline.value} in {inline.place}."
        settings.findings.append(vip.place.finding(message, "Keep one of the two.", found=str(vip.value)))
        settings.values["cluster.vip"] = inline


def read_network_spec(path: Path, settings: Settings, node: IPv4Address | None) -> None:
    """The admin network, or the additional subnet that holds `node`.

    The main network's `subnet` is not used: as Omnia ships it, it holds none of the file's other addresses.
    """
    document = _read(path)
    networks = [(*at, "admin_network") for at in _entries(document, "Networks")]
    admin = next((at for at in networks if isinstance(_get(document, *at), dict)), None)
    if admin is None:
        message = "This is not Omnia's network_spec.yml: it has no admin_network under Networks."
        raise Failure(Place.at(document, "Networks").finding(message, "Check that it is the right file."))
    others = _entries(document, *admin, "additional_subnets")
    subnet = _subnet_of(node, document, others) or admin
    settings.take("network.prefix", document, (*subnet, "netmask_bits"), values.prefix)
    settings.take("network.gateway", document, (*subnet, "router"), values.address)
    settings.take("omnia.dhcp_range", document, (*subnet, "dynamic_range"), values.address_range)
    settings.take("omnia.oim", document, (*admin, "primary_oim_admin_ip"), values.address)
    settings.take("network.dns", document, (*admin, "dns"), reader_of(Network, "dns"))
    settings.take("network.ntp", document, (*admin, "ntp_servers"), _ntp_servers)


def read_storage_config(path: Path, settings: Settings) -> None:
    """After `read_omnia_config`, whose cluster names its share. Earlier files have `nfs_client_params`."""
    document, named = _read(path), settings.values.get("omnia.share_name")
    if not named:
        message = "No deployed cluster of omnia_config.yml has an nfs_storage_name, so no share is mounted."
        fix = "Give omnia_config.yml with that key, or set omnia.share in site.yml."
        settings.findings.append(Place(None, str(path), 1, 1).finding(message, fix, error=False))
        return
    entries = dict.fromkeys(_entries(document, "mounts"), "name")
    entries |= dict.fromkeys(_entries(document, "nfs_client_params"), "nfs_name")
    at = next(
        (at for at, key in entries.items() if str(_get(document, *at, key)).strip() == named.value), None
    )
    if at is None:
        message = f"{path} has no share named {named.value}."
        raise Failure(named.place.finding(message, "Use the same name in both files.", found=named.value))

    def get(*keys: Key) -> Any:
        return _get(document, *at, *keys)

    if entries[at] == "name":
        profile = _dig(document.data, ("mount_params", str(get("mount_params")), "mnt_opts"))
        share = {
            "source": get("source"),
            "mount_point": get("mount_point"),
            "options": get("mnt_opts") or profile,
        }
    else:
        source = f"{get('server_ip') or settings.get('omnia.oim')}:{get('server_share_path')}"
        share = {
            "source": source,
            "mount_point": get("client_share_path"),
            "options": get("client_mount_options"),
        }
    read = reader_of(OmniaFiles, "share")
    settings.take("omnia.share", document, at, lambda _: read({k: v for k, v in share.items() if v}))


def stated_mapping(folder: Path) -> Path | None:
    """The mapping file that the folder's own settings name."""
    for name in ("orchestrator_config.yml", "provision_config.yml"):
        if (folder / name).is_file():
            document = documents.read_yaml(folder / name)
            # It may be encrypted, and the usual name then serves.
            if isinstance(document.data, dict) and (stated := _get(document, "pxe_mapping_file_path")):
                return folder / str(stated).strip()
    return None


def _read(path: Path) -> Document:
    document = documents.read_yaml(path)
    if isinstance(document.data, dict):
        return document
    place = Place(None, str(path), 1, 1)
    if str(document.data).startswith("$ANSIBLE_VAULT"):
        raise Failure(place.finding("The file is encrypted.", "Give a copy made with `ansible-vault view`."))
    raise Failure(place.finding("The file holds no keys and values.", "Check that it is the right file."))


def _dig(data: Any, at: Keys) -> Any:
    for key in at:
        data = data.get(key) if isinstance(data, dict) else data[key] if isinstance(key, int) else None
    return data


def _get(document: Document, *at: Key) -> Any:
    raise_on_errors(_slips(document, at))
    return _dig(document.data, at)


def _slips(document: Document, at: Keys) -> Iterator[Finding]:
    """Unknown keys are let be, so a setting that is mistyped or out of line would pass for one not set."""
    within, key = at[:-1], str(at[-1])
    if not isinstance(entry := _dig(document.data, within), dict):
        return
    found = list(slips.bare_keys(entry, within))
    if key not in entry:
        found += slips.mistyped_keys(entry, within, [key])
        outer = [within[:depth] for depth in range(len(within))]
        inner = [(*within, name) for name in entry if within]
        # The main network has the same keys as its additional subnets.
        for place in (each for each in outer + inner if each[-1:] != ("admin_network",)):
            if isinstance(other := _dig(document.data, place), dict) and key in other:
                fix = f"Indent it like the other keys of {documents.dotted(within)}."
                found.append(((*place, key), f"`{key}` is not read at this indentation.", fix))
    yield from (document.finding(*slip) for slip in found)


def _entries(document: Document, *at: Key) -> list[Keys]:
    """The keys of a list's entries. An entry written without its dash counts as a list of one."""
    found = _get(document, *at)
    if isinstance(found, dict):
        return [at]
    if found and not (isinstance(found, list) and all(isinstance(each, dict | None) for each in found)):
        message = f"{at[-1]} must be a list of entries with keys and values."
        raise Failure(Place.at(document, *at).finding(message, "Write each as `- key: value`."))
    return [(*at, index) for index, each in enumerate(found or []) if each]


def _is_deployed(document: Document, at: Keys) -> bool:
    value = _get(document, *at, "deployment")
    try:
        # Ansible reads YAML 1.1, in which `yes` and `on` are true.
        return TypeAdapter(bool).validate_python(str(value or False).strip())
    except ValueError:
        raise Failure(Place.at(document, *at, "deployment").invalid(value, "write true or false")) from None


def _subnet_of(node: IPv4Address | None, document: Document, subnets: list[Keys]) -> Keys | None:
    unreadable = []
    for at in subnets if node else ():
        start, bits = (str(_get(document, *at, key) or "").strip() for key in ("subnet", "netmask_bits"))
        try:
            if start and node in IPv4Network(f"{start}/{bits.removeprefix('/')}", strict=False):
                return at
        except ValueError:
            reason = "give an IPv4 address as `subnet`, and its prefix length as `netmask_bits`"
            unreadable.append(Place.at(document, *at, "subnet").invalid(f"{start}/{bits}", reason))
    raise_on_errors(unreadable)  # one of them may be the node's
    return None


def _text(value: object) -> str:
    if isinstance(value, bool | list | dict):
        raise ValueError("write one name")
    return str(value).strip()


def _name(value: object) -> object:
    return reader_of(Cluster, "name")(_text(value))


def _ntp_servers(value: object) -> object:
    servers = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict) and each and ("address" not in each or any(slips.bare_keys(each, ()))):
            raise ValueError("write each server as `- {address: NAME, type: server}`")
        servers.append(each.get("address") if isinstance(each, dict) else each)
    return reader_of(Network, "ntp")([server for server in servers if server not in (None, "")])
