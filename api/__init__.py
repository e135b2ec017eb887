"""The Python interface: what `omnia-guest` does, by the commands' own code. See docs/api.md."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Literal

from ..cli.common.app import Result
from ..cli.guest import cluster, delivery, evidence
from ..cli.guest.options import SiteOptions
from ..core.findings import Failure, Finding, exit_code, raise_on_errors
from ..inventory.load import load_site

__all__ = [
    "Failure",
    "Finding",
    "Node",
    "NodeState",
    "Release",
    "Report",
    "Seeds",
    "Site",
    "configure",
    "read_site",
    "status",
    "validate",
    "verify_release",
    "write_seeds",
]
_Place = str | PathLike[str]


@dataclass(frozen=True)
class Node:
    hostname: str
    address: str
    mac: str | None


@dataclass(frozen=True)
class Site:
    name: str
    vip: str
    nodes: list[Node]
    warnings: list[Finding]


@dataclass(frozen=True)
class Release:
    version: str
    grade: Literal["production", "development"]
    missing: list[str]  # what keeps it from production grade
    build_id: str
    disk_sha256: str
    warnings: list[Finding]


@dataclass(frozen=True)
class Seeds:
    isos: dict[str, Path]  # by hostname; each is a secret
    known_hosts: Path
    warnings: list[Finding]


@dataclass(frozen=True)
class NodeState:
    hostname: str
    address: str
    reachability: Literal["reachable", "unreachable", "unknown"]
    profile: Literal["compatible", "incompatible", "unknown"]
    configuration: Literal["configured", "partial", "unconfigured", "foreign", "unknown"]
    application: Literal["ready", "not-ready", "unknown"]


@dataclass(frozen=True)
class Report:
    nodes: list[NodeState]
    changes: list[dict[str, str]]
    findings: list[Finding]

    @property
    def exit_code(self) -> int:
        """That of the command."""
        return exit_code(self.findings)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def read_site(path: _Place) -> Site:
    """Read a site file, and the files of Omnia's that it names."""
    loaded = load_site(Path(path))
    site = loaded.site
    nodes = [Node(each.hostname, str(each.address), each.mac) for each in site.nodes]
    return Site(site.cluster.name, str(site.cluster.vip), nodes, loaded.warnings)


def verify_release(folder: _Place, *, key: _Place | None = None, trust: _Place | None = None) -> Release:
    """Check a release's signatures and files against a public key or a trust file."""
    result = evidence.verify(Path(folder), _path(key), _path(trust))
    told = {each.name: result.data[each.name] for each in fields(Release) if each.name != "warnings"}
    return Release(**told, warnings=raise_on_errors(result.findings, result.data))


def write_seeds(
    site: _Place, *, format: Literal["nocloud", "configdrive"] | None = None, out: _Place | None = None
) -> Seeds:
    """Write each node's seed. Called again, it keeps instance ids and host keys."""
    result = delivery.seed(SiteOptions(site=Path(site)), format, _path(out))
    isos = {each["hostname"]: each["iso"] for each in result.data["seeds"]}
    return Seeds(isos, result.data["known_hosts"], list(result.findings))


def validate(site: _Place) -> Report:
    """Check that every node answers and fits the profile. Changes nothing."""
    return _report(cluster.validate(SiteOptions(site=Path(site))))


def configure(
    site: _Place,
    *,
    allow_development: bool = False,
    dry_run: bool = False,
    replace: Sequence[str] = (),
    wait: float | None = None,
    remove: Sequence[str] = (),
) -> Report:
    """Make the nodes the control plane. Safe to call again: it resumes."""
    options = SiteOptions(site=Path(site), allow_development=allow_development)
    return _report(
        cluster.configure(options, dry_run=dry_run, replace=list(replace), wait=wait, remove=list(remove))
    )


def status(site: _Place, *, wait: float | None = None) -> Report:
    """Each node's four states. Changes nothing."""
    return _report(cluster.status(SiteOptions(site=Path(site)), wait=wait))


def _path(place: _Place | None) -> Path | None:
    return None if place is None else Path(place)


def _report(result: Result) -> Report:
    nodes = [NodeState(*(node[each.name] for each in fields(NodeState))) for node in result.data["nodes"]]
    return Report(nodes, result.data["changes"], list(result.findings))
