"""Run osv-scanner offline on a list of components, and count what it finds by CVE."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core import files, process
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ...evidence.statements.components import Component, Lookup
from ...evidence.statements.vulnerabilities import Database, Severity, Vulnerability
from . import advisories, pinned

CODE = ("osv.py",)
Json = dict[str, Any]
_RATINGS: tuple[tuple[float, Severity], ...] = ((9, "critical"), (7, "high"), (4, "medium"), (0, "low"))
_WORDS: dict[str, Severity] = {"CRITICAL": "critical", "HIGH": "high", "MODERATE": "medium", "LOW": "low"}


class Result(Model):
    databases: list[Database]
    packages: int
    unscanned: list[str]
    findings: list[Vulnerability]


def scan(components: list[Component], archives: Mapping[str, Path], work: Path, *, offline: bool) -> Result:
    """`work` is an empty folder."""
    for name, path in archives.items():  # copies, so that an import meanwhile changes nothing here
        advisories.archive(work, name).parent.mkdir(parents=True)
        shutil.copyfile(path, advisories.archive(work, name))
    databases = advisories.describe(work)
    users: dict[Lookup, list[str]] = {}
    unscanned = []
    for each in components:
        if each.lookup and each.lookup.ecosystem.partition(":")[0] in archives:
            users.setdefault(each.lookup, []).append(each.purl)
        elif each.kind not in ("conda", "image"):  # what those hold is listed too
            unscanned.append(each.purl)
    found = _run(list(users), work, offline) if users else {}
    findings = [each for package in users for each in _by_cve(package, users[package], found[package])]
    return Result(databases=databases, packages=len(users), unscanned=unscanned, findings=findings)


def _run(packages: list[Lookup], work: Path, offline: bool) -> dict[Lookup, list[Json]]:
    # Its own input format: given syft's SBOM, it looks up binary names and misses Debian's advisories.
    listed = [{"package": each.model_dump()} for each in packages]
    files.write_json(work / "packages.json", {"results": [{"packages": listed}]})
    program = pinned.program(pinned.pins().osv_scanner, offline=offline)
    options = "scan source --offline --all-packages --all-vulns --format json -L osv-scanner:packages.json"
    env = {"OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY": str(work)}
    argv: process.Argv = [*process.TIED, program, *options.split()]
    ran = process.run(argv, stage=Stage.ARTIFACT, timeout=3600, env=env, cwd=work, check=False)
    # It also ends normally after skipping a database or a record that it cannot read.
    complaints = [line for line in ran.stderr.splitlines() if not line.startswith(("Scanned ", "Loaded "))]
    found = {}
    if ran.returncode in (0, 1) and not complaints:
        for each in (each for result in json.loads(ran.stdout)["results"] for each in result["packages"]):
            named = Lookup(**{key: each["package"][key] for key in Lookup.model_fields})
            found[named] = each.get("vulnerabilities") or []
    if skipped := [each.name for each in packages if each not in found]:
        said = "\n".join(complaints[:10]) or f"It exited with {ran.returncode}, and left out {skipped[0]}."
        fix = (
            "Get the advisories again with `omnia-release advisories fetch --replace` or `import --replace`."
        )
        raise Failure(Finding(Stage.ARTIFACT, f"osv-scanner did not scan every package.\n{said}", fix))
    return found


def _by_cve(package: Lookup, purls: list[str], records: list[Json]) -> Iterator[Vulnerability]:
    """Advisories overlap, and one may list several CVEs."""
    about: dict[str, list[Json]] = {}
    for record in records:
        names = {record["id"], *(record.get("aliases") or []), *(record.get("upstream") or [])}
        for cve in [name for name in names if name.startswith("CVE-")] or [record["id"]]:
            about.setdefault(cve, []).append(record)
    for cve, own in sorted(about.items()):
        score = max((each for record in own for each in _scores(record)), default=None)
        yield Vulnerability(
            id=cve,
            advisories=sorted({record["id"] for record in own}),
            package=package,
            components=purls,
            severity=_severity(score, own),
            score=score,
            fixed=list(dict.fromkeys(version for record in own for version in _fixes(record, package))),
            summary=next(
                (text[:200] for each in own if (text := each.get("summary") or each.get("details"))), ""
            ),
        )


def _scores(record: Json) -> Iterator[float]:
    """Each record's own. osv-scanner gives one for all the CVEs that an advisory joins."""
    from cvss import CVSS2, CVSS3, CVSS4, CVSSError

    methods = {"CVSS_V2": CVSS2, "CVSS_V3": CVSS3, "CVSS_V4": CVSS4}
    for rating in (each for part in (record, *record["affected"]) for each in part.get("severity") or []):
        try:
            yield float(methods[rating["type"]](rating["score"]).base_score)
        except (KeyError, CVSSError):
            continue  # it stays unrated, which no threshold lets through


def _severity(score: float | None, records: list[Json]) -> Severity:
    if score is not None:
        return next(name for least, name in _RATINGS if score >= least)
    said = {str((record.get("database_specific") or {}).get("severity")) for record in records}
    return next((name for word, name in _WORDS.items() if word in said), "unknown")


def _fixes(record: Json, package: Lookup) -> Iterator[str]:
    for affected in record["affected"]:
        named = affected.get("package") or {}
        if (named.get("ecosystem"), named.get("name")) == (package.ecosystem, package.name):
            for span in affected.get("ranges") or []:
                yield from (event["fixed"] for event in span["events"] if "fixed" in event)
