"""Read a whole site, and report everything that is wrong with it at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..core.findings import Failure, Finding, errors, raise_on_errors
from .layers import Survey, survey
from .places import Place, capped
from .rows import CONTROL_PLANE, WORKER, Row
from .rules import Needs
from .site import Node, Site
from .site.conflicts import conflicts
from .site.kinds import stated
from .sitefile import SiteFile, put, read_site_file

_HOW_TO_SET = {
    "nodes": "Give Omnia's files (--input or --mapping), or list `nodes` in site.yml.",
    "cluster.vip": "Set virtual_ip_address in omnia_config.yml or high_availability_config.yml, "
    "cluster.vip in site.yml, or --vip.",
}


@dataclass(frozen=True)
class Loaded:
    site: Site
    warnings: list[Finding]
    left_alone: list[Row] = field(default_factory=list)  # the nodes of every other group
    places: Mapping[str, Place] = field(default_factory=dict, compare=False)  # of each key that is set


def load_site(path: Path, overrides: Mapping[str, object] | None = None) -> Loaded:
    """`overrides` maps dotted keys, such as `ssh.user`, to values."""
    return complete(read_site_file(path, overrides), Needs())


def complete(file: SiteFile, needs: Needs) -> Loaded:
    """The site, for a command that works on it."""
    found = survey(_given(file), needs)
    site = _parse(file, found, whole=True)
    warnings = raise_on_errors(capped(found.findings))
    assert site is not None  # or there was an error
    places = {key: file.place(*key.split(".")) for key in stated(site)}
    places |= {key: placed.place for key, placed in found.values.items()}
    if needs.group == CONTROL_PLANE:
        return Loaded(site, warnings, found.left_alone, places)
    if not (own := [row for row in found.with_role(needs.group) if row.hostname in site.vms]):
        fix = "List their hostnames in `vms` in site.yml. No other node of the group is ever contacted."
        raise Failure(file.place("vms").finding(f"The site names no VM of {needs.group}.", fix))
    nodes = [Node(hostname=row.hostname, address=row.address, mac=row.mac) for row in own]
    return Loaded(site.of_group(nodes), warnings, [row for row in found.left_alone if row not in own], places)


def take_inventory(file: SiteFile) -> Survey:
    """Whatever the files say, though it may not be enough for a cluster. Errors are among its findings."""
    found = survey(_given(file), Needs())
    if file.exists or not all(key.startswith("omnia.") for key in file.flags):
        _parse(file, found, whole=False)
    if not (found.rows or found.cluster or found.findings):
        found.findings.append(_missing(file, found, "nodes", error=True))
    described = found.cluster or (found.rows and not found.files.mapping)
    if described and not found.get("cluster.vip") and not errors(found.findings):
        found.findings.append(_missing(file, found, "cluster.vip", error=False))
    found.findings = capped(found.findings)
    return found


def written_errors(file: SiteFile) -> list[Finding]:
    """What is wrong in the lines that are there, whatever a command may need besides."""
    try:
        found = take_inventory(file).findings
    except Failure as failure:
        found = failure.findings
    return [each for each in errors(found) if each.line and each.fix not in _HOW_TO_SET.values()]


def _given(file: SiteFile) -> SiteFile:
    if not file.exists and not any(key.startswith(("omnia", "nodes")) for key in file.flags):
        message = "No site is given, and there is no site.yml here."
        fix = "Give --site FILE, or Omnia's files with --input DIR or --mapping FILE."
        raise Failure(file.place("site").finding(message, fix))
    return file


def _parse(file: SiteFile, found: Survey, *, whole: bool) -> Site | None:
    """Fill in what Omnia's files gave, and add the errors in site.yml's own keys to the findings."""
    for key, placed in found.values.items():
        if not key.startswith("omnia."):
            put(file.data, key, placed.value, over=False)
    put(file.data, "cluster", {}, over=False)
    pool = found.get("omnia.pool")
    theirs = {"address": found.get("omnia.oim"), "share": found.get("omnia.share")}
    for key, value in (theirs | {"pool": pool and "-".join(map(str, pool))}).items():
        if value:
            put(file.data, f"omnia.{key}", value, over=False)
    if found.files.mapping:
        for key, role in (("nodes", CONTROL_PLANE), ("worker_nodes", WORKER)):
            rows = found.with_role(role)
            nodes = [{"hostname": row.hostname, "address": row.address, "mac": row.mac} for row in rows]
            put(file.data, key, nodes or None)
    try:
        site = file.parse(Site)
    except Failure as failure:
        for finding in failure.findings:
            if finding.field in _HOW_TO_SET and finding.message.endswith(" is missing."):
                if whole and finding.field not in found.unreadable:
                    found.findings.append(_missing(file, found, finding.field, error=True))
            elif finding not in found.findings:
                found.findings.append(finding)
        return None
    found.findings += [file.place(*at).finding(message, fix) for at, message, fix in conflicts(site)]
    return site


def _missing(file: SiteFile, found: Survey, key: str, *, error: bool) -> Finding:
    entry = found.values.get("omnia.cluster") if key == "cluster.vip" else None
    place = entry.place if entry else file.place(*key.split("."))
    message = "No control-plane node is named." if key == "nodes" else "No VIP is set for the cluster."
    return place.finding(message, _HOW_TO_SET[key], error=error)
