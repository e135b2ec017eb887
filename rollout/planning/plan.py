"""Which nodes a rollout touches, in which order, and what each gets. Planning connects to nothing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.documents import Model
from ...core.findings import Failure, Finding, Severity, Stage, errors, raise_on_errors
from ...inventory import rows
from ...inventory.mapping import read_mapping
from ...inventory.places import capped
from ...inventory.rows import Row, mac_findings
from ..update.manifest import Manifest
from ..update.values import expand, fold
from .settings import Settings
from .topology import Topology

UNPLACED = "grp0"
CONTROLLER = "slurm_control_node"
PROTECTED = (CONTROLLER, rows.CONTROL_PLANE, rows.WORKER)


class Member(Model):
    hostname: str
    address: str
    functional_group: str
    mac: str | None = None
    domain: str | None = None
    entry: str | None = None  # its change in the manifest, as a dotted key


Units = dict[str, list[Member]]  # in rollout order


@dataclass(frozen=True)
class Consent:
    flag: str
    reason: str

    def finding(self, severity: Severity) -> Finding:
        return Finding(
            Stage.INPUT, self.reason, f"If that is meant, add --{self.flag}.", severity, field=self.flag
        )


@dataclass(frozen=True)
class Plan:
    units: Units
    protected: list[Row]  # never drained or rebooted as compute
    untargeted: list[str]
    slurm_host: str | None
    consents: list[Consent] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def make_plan(settings: Settings, manifest: Manifest | None = None) -> Plan:
    if not settings.mapping:
        fix = "Give --mapping, or `mapping` in the settings file."
        raise Failure(Finding(Stage.INPUT, "Omnia's mapping file is needed.", fix, field="mapping"))
    mapping, topology = read_mapping(settings.mapping), Topology(settings.topology)
    servers = {settings.slurm.host}
    servers |= {
        name for host in (settings.oim.hosts if settings.oim else ()) for name in (host.name, host.address)
    }
    protected: list[Row] = []
    compute: list[Row] = []
    for row in mapping.rows:
        serves = row.role in PROTECTED or row.hostname in servers or str(row.address) in servers
        (protected if serves else compute).append(row)
    entries, findings = _entries(manifest, compute, protected, mapping.path) if manifest else ({}, [])
    found = topology.resolve(
        mapping.rows, [row for row in compute if not manifest or row.hostname in entries]
    )
    planned = {row.hostname for rows in found.units.values() for row in rows}
    if manifest:
        booted = {name for name in planned if manifest.change(entries[name]).update.boot}
        joined = planned if settings.openchami else booted
        needed = mac_findings(mapping.rows, needed=lambda row: row.hostname in joined)
        findings += errors(needed)
    findings += _idle_checks(settings, mapping.rows)
    warnings = raise_on_errors(capped([*found.findings, *findings, *mapping.warnings]))
    units = {
        name: [_member(row, found.domains.get(row.hostname), entries.get(row.hostname)) for row in rows]
        for name, rows in found.units.items()
    }
    controller = next((str(row.address) for row in protected if row.role == CONTROLLER), None)
    return Plan(
        units,
        protected,
        [row.hostname for row in compute if row.hostname not in planned],
        settings.slurm.host or controller,
        list(_consents(units, len(compute), settings.compute.max_unavailable)),
        warnings,
    )


def differences(before: Units, now: Units) -> list[str]:
    """How the topology has changed, in words."""

    def by_node(units: Units) -> dict[str, tuple[str, Member]]:
        return {member.hostname: (name, member) for name, members in units.items() for member in members}

    old, new = by_node(before), by_node(now)
    kinds = {
        "new": new.keys() - old.keys(),
        "gone": old.keys() - new.keys(),
        "moved or altered": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    changes = [f"{kind}: {fold(names)}" for kind, names in kinds.items() if names]
    return changes or (["the order of the SUs"] if list(before) != list(now) else [])


def irreversibility(manifest: Manifest) -> list[Consent]:
    reason = (
        f"This update migrates the shared state for good: once it has, {manifest.source} cannot be restored."
    )
    return [Consent("allow-irreversible", reason)] if manifest.oim and manifest.irreversible else []


def require_consent(needed: Sequence[Consent], given: Collection[str]) -> None:
    raise_on_errors(each.finding(Severity.ERROR) for each in needed if each.flag not in given)


def _member(row: Row, domain: str | None, entry: str | None) -> Member:
    return Member(
        hostname=row.hostname,
        address=str(row.address),
        functional_group=row.functional_group,
        mac=row.mac,
        domain=domain,
        entry=entry,
    )


def _entries(
    manifest: Manifest, compute: Sequence[Row], protected: Sequence[Row], path: Path
) -> tuple[dict[str, str], list[Finding]]:
    own: dict[str, str] = {}
    findings = []
    for key in manifest.nodes:
        for name in expand(key):
            if own.setdefault(name, key) != key:
                message = f"The manifest names it twice under `nodes`: in {own[name]} and in {key}."
                findings.append(Finding(Stage.ARTIFACT, message, "Keep one, and sign again.", node=name))
    groups = {name.lower(): name for name in manifest.groups}

    def entry(row: Row) -> str | None:
        group = groups.get(row.functional_group.lower())
        return f"nodes.{own[row.hostname]}" if row.hostname in own else f"groups.{group}" if group else None

    for row in filter(entry, protected):
        message = (
            "The manifest has an update for it, but it serves the cluster and is never treated as compute."
        )
        findings.append(
            row.place("functional_group").finding(message, "Update it apart.", error=False, node=row.hostname)
        )
    rows = [*compute, *protected]
    present = {row.functional_group.lower() for row in rows}
    unmatched = [name for lower, name in groups.items() if lower not in present]
    if strangers := own.keys() - {row.hostname for row in rows}:
        unmatched.append(fold(strangers))
    for name in unmatched:
        message = f"The manifest names {name}, which is not in {path}."
        findings.append(Finding(Stage.INPUT, message, "Check the spelling in both.", Severity.WARNING))
    return {row.hostname: found for row in compute if (found := entry(row))}, findings


def _idle_checks(settings: Settings, rows: Sequence[Row]) -> Iterator[Finding]:
    """One settings file may serve several mappings, so this is no error."""
    present = {row.functional_group for row in rows}
    for name in settings.compute.groups:
        if name not in present:
            message = (
                f"compute.groups names {name}, which is not in {settings.mapping}: its checks never run."
            )
            fix = "Spell it as FUNCTIONAL_GROUP_NAME does, in the same case."
            yield Finding(Stage.INPUT, message, fix, Severity.WARNING, field=f"compute.groups.{name}")


def _consents(units: Units, compute_nodes: int, max_unavailable: str) -> Iterator[Consent]:
    number = int(max_unavailable.rstrip("% "))
    limit = max(1, compute_nodes * number // 100) if max_unavailable.endswith("%") else number
    for name, members in units.items():
        if name.lower() == UNPLACED:
            yield Consent("allow-grp0", f"{name} is where Omnia puts unplaced nodes; they may share no rack.")
        if len(members) > limit:
            size = f"{len(members)} of {compute_nodes} compute nodes"
            yield Consent(
                "allow-large-unit", f"{name} holds {size}, over max_unavailable ({max_unavailable})."
            )
