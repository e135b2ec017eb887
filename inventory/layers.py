"""All that a site's files say, in layers: Omnia's files, then site.yml, then flags."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..core.findings import Failure, errors
from . import omnia, rows, rules
from .mapping import scan_mapping
from .places import Place, Placed
from .rows import Row
from .rules import Needs
from .site import Cluster, OmniaFiles, Site, reader_of
from .sitefile import SiteFile
from .values import address_range

_USUAL_NAMES = {
    "omnia_config": "omnia_config.yml",
    "ha_config": "high_availability_config.yml",
    "network_spec": "network_spec.yml",
}


@dataclass
class Survey(omnia.Settings):
    rows: list[Row] = field(default_factory=list)
    files: OmniaFiles = field(default_factory=OmniaFiles)
    vms: list[str] = field(default_factory=list)

    def with_role(self, role: str) -> list[Row]:
        return [row for row in self.rows if row.role == role]

    @property
    def left_alone(self) -> list[Row]:
        return [row for row in self.rows if row.role != rows.CONTROL_PLANE]

    @property
    def cluster(self) -> dict[str, str | None] | None:
        """As the files state it. Only a site without Omnia's files is shown with our defaults."""
        if not any(key.startswith("cluster.") for key in self.values):
            return None
        own = not (self.files.omnia_config or self.files.ha_config)
        stated = {}
        for key in ("name", "vip", "pod_cidr", "service_cidr", "cni"):
            value = self.get(f"cluster.{key}") or self.get(f"omnia.{key}")
            if value is None and own and key != "vip":
                value = Cluster.model_fields[key].default
            stated[key] = None if value is None else str(value)
        return stated

    @contextmanager
    def reading(self, *keys: str) -> Iterator[None]:
        """Go on after a file that cannot be read, so that the other files' errors are reported too."""
        try:
            yield
        except Failure as failure:
            self.findings += failure.findings
            self.unreadable |= set(keys)


def survey(site: SiteFile, needs: Needs) -> Survey:
    """Never stops: what is wrong is in `findings`, but for site.yml's own keys, which `parse` reports."""
    own = site.values()
    found = Survey(rows=site.rows(), overridden=own)
    if site.data.get("omnia") is not None:
        with found.reading("nodes", "cluster.vip"):
            found.files = _locate(site.parse(OmniaFiles, "omnia"), site)
    files = found.files
    if files.address:
        own["omnia.oim"] = Placed(files.address, site.place("omnia", "address"))
    if files.pool:
        own["omnia.pool"] = Placed(address_range(files.pool), site.place("omnia", "pool"))
    if files.mapping:
        _read_mapping(files.mapping, site, found, needs)
    elif isinstance(listed := site.data.get("nodes"), list) and listed:
        found.findings += rules.node_count(len(listed), site.place("nodes"), needs)
    with found.reading("cluster.vip"):
        if files.omnia_config:
            omnia.read_omnia_config(files.omnia_config, found)
    with found.reading("cluster.vip"):
        if files.ha_config:
            omnia.read_ha_config(files.ha_config, found)
    with found.reading():
        if files.network_spec:
            first = next((row.address for row in found.with_role(rows.CONTROL_PLANE)), None)
            omnia.read_network_spec(files.network_spec, found, first)
    with found.reading():
        if files.storage_config and not files.share:
            omnia.read_storage_config(files.storage_config, found)
    found.values |= own
    _read_vms(site, found)
    found.findings += rules.judge(found.rows, found.values, needs, set(found.vms))
    return found


def _read_vms(site: SiteFile, found: Survey) -> None:
    with suppress(ValueError):  # `parse` reports it
        found.vms = reader_of(Site, "vms")(site.data.get("vms") or [])
    others = {row.hostname for row in found.left_alone}
    for name in () if "nodes" in found.unreadable else found.vms:
        if name not in others:
            message = f"vms names {name}, which is no node of a group other than the control plane."
            fix = "Give it a row in the mapping file, or list it in `worker_nodes`."
            found.findings.append(site.place("vms").finding(message, fix, found=name))


def _read_mapping(path: Path, site: SiteFile, found: Survey, needs: Needs) -> None:
    for key in ("nodes", "worker_nodes"):
        if site.data.get(key):
            message = f"The site has both a mapping file and a list of {key}."
            found.findings.append(site.place(key).finding(message, "Keep one of the two."))
    with found.reading("nodes"):
        found.rows, findings = scan_mapping(path)
        found.findings += findings
        if errors(findings):  # the count would leave out the rows that could not be read
            found.unreadable.add("nodes")
            return
        nodes = found.with_role(rows.CONTROL_PLANE)
        place = nodes[-1].place("functional_group") if nodes else Place("FUNCTIONAL_GROUP_NAME", str(path))
        found.findings += rules.node_count(len(nodes), place, needs)
        if not nodes and needs.node_counts:
            found.unreadable.add("nodes")


def _locate(files: OmniaFiles, site: SiteFile) -> OmniaFiles:
    if (folder := files.input) is None:
        return files
    if not folder.is_dir():
        fix = "Name the folder with Omnia's own files, such as /opt/omnia/input/project_default."
        raise Failure(site.place("omnia", "input").finding(f"{folder} is not a folder.", fix))
    # The share is for Omnia's playbooks, so a site that does not let them in has not asked for it.
    usual = _USUAL_NAMES | (
        {"storage_config": "storage_config.yml"} if files.authorized_keys and files.find_share else {}
    )
    present = {key: folder / name for key, name in usual.items() if (folder / name).exists()}
    named = {key: path for key, path in vars(files).items() if path}
    return files.model_copy(update=present | named | {"mapping": files.mapping or _mapping_in(folder)})


def _mapping_in(folder: Path) -> Path:
    """A stated path is one on the OIM. In a copy of the folder, the file of that name beside it counts."""
    stated = omnia.stated_mapping(folder)
    choices = [folder / stated.name, stated] if stated else []
    return next((path for path in choices if path.is_file()), folder / "pxe_mapping_file.csv")
