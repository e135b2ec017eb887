"""Waivers, read from an OpenVEX document. Each needs a reason and an expiry."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ...core import documents
from ...core.findings import Finding, raise_on_errors
from ...core.text import MIB
from ...evidence.components import plain_purl
from ...evidence.vulnerabilities import Vulnerability, Waiver

# OpenVEX has no field for it, and its schema allows none of our own.
_EXPIRY = re.compile(r"\bexpires(?: on)?[:\s]+(\d{4}-\d\d-\d\d)(?:T[\d:.+-]+Z?)?\b[.;,]?", re.IGNORECASE)


class _Vex(BaseModel):
    """OpenVEX is not our format, so the keys that we do not use are let be."""

    model_config = ConfigDict(frozen=True, defer_build=True, str_strip_whitespace=True)


class _Product(_Vex):
    id: str = Field("", alias="@id")
    identifiers: dict[str, str] = Field(default_factory=dict)
    subcomponents: list["_Product"] = Field(default_factory=list)

    def purls(self) -> list[str]:
        own = [self.identifiers.get("purl", self.id)]
        return [purl for each in self.subcomponents for purl in each.purls()] or own


class _Named(_Vex):
    name: str
    aliases: list[str] = Field(default_factory=list)


class _Statement(_Vex):
    vulnerability: _Named
    products: list[_Product] = Field(min_length=1)
    status: Literal["not_affected", "affected", "fixed", "under_investigation"]
    justification: str = ""
    impact_statement: str = ""
    status_notes: str = ""


class _Document(_Vex):
    context: str = Field(alias="@context", pattern=r"^https://openvex\.dev/ns")
    author: str = Field(min_length=1)
    statements: list[_Statement]


@dataclass(frozen=True)
class Rule:
    names: set[str]
    purls: set[str]
    waiver: Waiver | None  # None takes back an earlier waiver

    def covers(self, finding: Vulnerability) -> bool:
        """It names the package as advisories do, or all its components; with or without a version."""
        package = finding.package
        kind = "golang/" if package.ecosystem == "Go" else "deb/debian/"
        bare = f"pkg:{kind}{package.name}"
        whole = {bare, f"{bare}@{package.version}", f"{bare}@v{package.version}"}
        parts = [{purl, purl.rpartition("@")[0]} for purl in map(plain_purl, finding.components)]
        named = bool(whole & self.purls) or all(part & self.purls for part in parts)
        return named and bool(_ids(*self.names) & _ids(finding.id, *finding.advisories))


def load(path: Path) -> list[Rule]:
    document = documents.read_yaml(path, limit=16 * MIB)
    vex = document.parse(_Document)
    rules, problems = [], list[Finding]()
    for index, each in enumerate(vex.statements):
        name, waiver = each.vulnerability.name, None
        purls = {_purl(purl) for product in each.products for purl in product.purls()}
        faults = {}
        if not all(purl.startswith("pkg:") for purl in purls):
            faults["products"] = (
                "a package URL for each product",
                "Write one such as pkg:deb/debian/util-linux.",
            )
        if each.status == "not_affected" or each.status == "fixed":
            notes = _EXPIRY.sub("", each.status_notes)
            reason = ": ".join(
                filter(None, map(str.strip, (each.justification, each.impact_statement, notes)))
            )
            if not reason:
                faults["impact_statement"] = "a reason", "Add `justification` or `impact_statement`."
            if expires := _expiry(each.status_notes):
                waiver = Waiver(status=each.status, reason=reason, author=vex.author, expires=expires)
            else:
                faults["status_notes"] = (
                    "an expiry",
                    'Add "status_notes": "expires YYYY-MM-DD", with a real date.',
                )
        for key, (what, fix) in faults.items():
            problems.append(
                document.finding(("statements", index, key), f"The waiver of {name} needs {what}.", fix)
            )
        rules.append(Rule({name, *each.vulnerability.aliases}, purls, waiver))
    raise_on_errors(problems)
    return rules


def apply(rules: Sequence[Rule], findings: Sequence[Vulnerability]) -> list[Vulnerability]:
    """Of the statements about a finding, the last in the file holds."""
    return [
        each.model_copy(update={"waiver": next((r.waiver for r in reversed(rules) if r.covers(each)), None)})
        for each in findings
    ]


def _ids(*names: str) -> set[str]:
    """In any case, and with the dashes that a web page or a word processor puts for hyphens."""
    return {re.sub("[\u2010-\u2015]", "-", name).upper() for name in names}


def _purl(text: str) -> str:
    name, at, version = plain_purl(text).partition("@")
    # Debian's names have no case; its versions and Go's modules do.
    return (name.lower() if name.lower().startswith("pkg:deb/") else name) + at + version


def _expiry(notes: str) -> date | None:
    with suppress(ValueError):
        return min(map(date.fromisoformat, _EXPIRY.findall(notes)))
    return None
