"""Resolve each targeted node to exactly one Scalable Unit and at most one federated domain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from ...core import documents
from ...core.documents import Key, Model
from ...core.findings import Finding
from ...inventory.places import Place
from ...inventory.rows import Row
from ..update.values import Label, Ranges, Several, expand, fold, natural


class UnitEntry(Model):
    nodes: Ranges | None = None  # left out: the rows with this GROUP_NAME
    domain: Label | None = None
    spans_domains: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_ranges(cls, value: object) -> object:
        if value is None:  # `SU1:` alone names the rows with that GROUP_NAME
            return {}
        return {"nodes": value} if isinstance(value, str | list) else value


class Override(Model):
    unit: Label | None = None
    domain: Label | None = None
    skip: bool = False


class TopologyFile(Model):
    format: Literal[1] = 1
    units: dict[Label, UnitEntry] = Field(default_factory=dict)
    order: Several[Label] = Field(default_factory=list)  # these first, the rest in natural order
    domains: dict[Label, Ranges] = Field(default_factory=dict)
    overrides: dict[Ranges, Override] = Field(default_factory=dict)


@dataclass
class Membership:
    units: dict[str, list[Row]] = field(default_factory=dict)  # in rollout order
    domains: dict[str, str] = field(default_factory=dict)  # by hostname
    skipped: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


class Topology:
    def __init__(self, path: Path | None) -> None:
        self._document = documents.read_yaml(path) if path else None
        self.file = self._document.parse(TopologyFile) if self._document else TopologyFile()
        self._has_ranges = any(entry.nodes for entry in self.file.units.values())

    def resolve(self, rows: Sequence[Row], targeted: Sequence[Row]) -> Membership:
        found, known = Membership(), {row.hostname for row in rows}
        ranges = {name: entry.nodes for name, entry in self.file.units.items() if entry.nodes}
        units = self._claims("units", ranges, known, found)
        domains = self._claims("domains", self.file.domains, known, found)
        overrides = self._claims("overrides", {key: key for key in self.file.overrides}, known, found)
        members: dict[str, list[Row]] = defaultdict(list)
        for row in targeted:
            keys = overrides.get(row.hostname)
            key = self._one(row, "overrides", keys, found) if keys else None
            override = self.file.overrides[key] if key else None
            if override and override.skip:
                found.skipped.append(row.hostname)
                continue
            claimed = [override.unit] if override and override.unit else self._units_of(row, units)
            if unit := self._one(row, "units", claimed, found):
                members[unit].append(row)
            claimed = [override.domain] if override and override.domain else domains.get(row.hostname, [])
            if self.file.domains and (domain := self._one(row, "domains", claimed, found)):
                found.domains[row.hostname] = domain
        for name in dict.fromkeys([*self.file.order, *sorted(members, key=natural)]):
            if name in members:
                found.units[name] = sorted(members[name], key=lambda row: natural(row.hostname))
        found.findings += [*self._dangling_names(rows), *_near_twins(found.units), *self._crossings(found)]
        return found

    def _at(self, section: str, key: Key, *more: Key) -> Place:
        return Place.at(self._document, section, key, *more) if self._document else Place(None)

    def _claims(
        self, section: str, ranges: Mapping[str, str], known: set[str], found: Membership
    ) -> dict[str, list[str]]:
        """Which keys of the section name each node."""
        claims: dict[str, list[str]] = defaultdict(list)
        for key, text in ranges.items():
            names = dict.fromkeys(expand(text))
            for name in names:
                claims[name].append(key)
            if strangers := [name for name in names if name not in known]:
                message = f"Not in the mapping file: {fold(strangers[:1000])}."
                fix = "Correct the range; leading zeros count."
                found.findings.append(self._at(section, key).finding(message, fix))
        return claims

    def _units_of(self, row: Row, claims: Mapping[str, list[str]]) -> list[str]:
        entry = self.file.units.get(row.group)
        by_group = row.group and (not self._has_ranges or (entry and not entry.nodes))
        return [*([row.group] if by_group else []), *claims.get(row.hostname, [])]

    def _one(self, row: Row, section: str, claimed: Sequence[str], found: Membership) -> str | None:
        if len(claimed) == 1:
            return claimed[0]
        noun = {"units": "SU", "domains": "domain", "overrides": "override"}[section]
        if claimed:
            places = " and ".join(f"{name} ({self._at(section, name)})" for name in claimed)
            message, fix = f"It is in more than one {noun}: {places}.", "Keep it in one."
        elif section == "units" and not self._has_ranges:
            message, fix = "It is in no SU: GROUP_NAME is empty.", "Name its SU there, or in a topology file."
        else:
            message = f"It is in no {noun} of the topology file."
            fix = f"Add it under `{section}`, or give it `skip: true` under `overrides`."
        found.findings.append(
            row.place("group").finding(message, fix, node=row.hostname, found=list(claimed))
        )
        return None

    def _dangling_names(self, rows: Sequence[Row]) -> Iterator[Finding]:
        file, groups = self.file, {row.group for row in rows}
        units = {name for name, entry in file.units.items() if entry.nodes or name in groups}
        units |= set() if self._has_ranges else groups
        uses: list[tuple[tuple[Any, ...], str | None, set[str]]] = [
            *((("units", name), name, units) for name in file.units),
            *((("order", index), name, units) for index, name in enumerate(file.order)),
            *((("overrides", key, "unit"), each.unit, units) for key, each in file.overrides.items()),
        ]
        domains = set(file.domains)
        for section, entries in (("units", file.units), ("overrides", file.overrides)):
            uses += [((section, key, "domain"), each.domain, domains) for key, each in entries.items()]
        for at, name, known in uses:
            if name and name not in known:
                noun = "domain" if at[-1] == "domain" else "SU"
                yield self._at(*at).finding(
                    f"There is no {noun} named {name}.", "Correct the name, or define it."
                )
        first: dict[str, int] = {}
        for index, name in enumerate(file.order):
            if first.setdefault(name, index) != index:
                yield self._at("order", index).finding(f"{name} is in the order twice.", "Keep one.")

    def _crossings(self, found: Membership) -> Iterator[Finding]:
        for name, rows in found.units.items():
            entry = self.file.units.get(name, UnitEntry())
            placed = [row for row in rows if row.hostname in found.domains]
            if not placed or (entry.spans_domains and not entry.domain):
                continue
            home = entry.domain or found.domains[placed[0].hostname]
            for row in placed:
                if (domain := found.domains[row.hostname]) != home:
                    message = f"It is in the domain {domain}, but its SU, {name}, is in {home}."
                    fix = f"Move it, or give {name} `spans_domains: true` and no `domain` under `units`."
                    yield row.place("group").finding(
                        message, fix, node=row.hostname, expected=home, found=domain
                    )


def _near_twins(units: Mapping[str, list[Row]]) -> Iterator[Finding]:
    """SU1 and su1 are one rack mistyped far more often than two."""
    first: dict[str, str] = {}
    for name, rows in units.items():
        if (other := first.setdefault(name.lower(), name)) != name:
            message = f"Its SU, {name}, differs only in case from {other} (line {units[other][0].line})."
            yield rows[0].place("group").finding(message, "Spell them alike.", node=rows[0].hostname)
