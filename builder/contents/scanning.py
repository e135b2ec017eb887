"""Scan a list of components for vulnerabilities: during a build, or later on a candidate."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

from ...core import documents, events, files
from ...core.findings import Failure, Finding, Stage
from ...evidence import layout
from ...evidence.release import verify
from ...evidence.signing import bundle
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from ...evidence.statements import vulnerabilities
from ...evidence.statements.components import Component, Components
from ...evidence.statements.vulnerabilities import Outdated, Scan, SecuritySuite
from .. import debian
from ..debian import dpkg
from ..sources.settings import BuildSettings
from ..store import cache, tree
from . import advisories, osv, pinned, policy, waivers
from .identify import DEBIAN


def against_security_suite(
    components: list[Component], release: str, index: str, now: datetime
) -> SecuritySuite:
    """By source package, because a kernel's binary packages get new names with each update."""
    lookups = (each.lookup for each in components if each.kind == "deb" and each.lookup)
    ours = {(each.name, each.version) for each in lookups if each.ecosystem == DEBIAN}
    offered: dict[str, set[str]] = {}
    for name, version in map(dpkg.source_of, dpkg.paragraphs(index)):
        offered.setdefault(name, set()).add(version)
    outdated = []
    for name, version in sorted(ours):
        newest = version
        for other in offered.get(name, ()):
            newest = other if dpkg.is_older(newest, other) else newest
        if newest != version:
            outdated.append(Outdated(source=name, version=version, security_version=newest))
    (issued,) = re.findall(r"^Date: (.*)$", release, re.MULTILINE)  # apt has refused one without it
    return SecuritySuite(
        checked=now,
        issued=parsedate_to_datetime(issued),
        compared=len({name for name, _ in ours} & set(offered)),
        outdated=outdated,
    )


@dataclass(frozen=True)
class Rules:
    policy: policy.Policy
    waivers: list[waivers.Rule]
    archives: dict[str, Path]


def load_rules(settings: BuildSettings) -> Rules:
    """Quick, so that a build can refuse a bad file before it starts."""
    archives = advisories.held(settings.advisories or advisories.default_folder())
    if settings.advisories and not archives:
        message = f"{settings.advisories} holds no advisory database."
        fix = "Fill it with `omnia-release advisories fetch` or `import`."
        raise Failure(Finding(Stage.INPUT, message, fix, field="--advisories"))
    waived = waivers.load(settings.waivers) if settings.waivers else []
    return Rules(policy.load(settings.policy), waived, archives)


def scan(components: list[Component], settings: BuildSettings, rules: Rules, stages: cache.Stages) -> Scan:
    index = debian.security_index(settings)
    now, threshold = datetime.now(UTC), rules.policy.threshold
    suite = against_security_suite(components, *index, now) if index else None
    if suite is None:
        events.note("Debian's security suite cannot be read, so the packages were not compared with it")
    elif suite.outdated:
        events.note(f"Debian's security suite has newer {', '.join(each.source for each in suite.outdated)}")
    if not rules.archives:
        reason = "The build host had no advisory database."
        return Scan(status="not scanned", reason=reason, time=now, threshold=threshold, security_suite=suite)

    def make(out: Path) -> None:
        with events.step("Scan for vulnerabilities"), files.scratch(stages.folder) as work:
            found = osv.scan(components, rules.archives, work, offline=settings.offline)
            (out / "result.json").write_text(found.model_dump_json(), encoding="utf-8")

    databases = {name: files.sha256(path) for name, path in rules.archives.items()}
    key = tree.digest([[each.model_dump() for each in components], databases, pinned.code(*osv.CODE)])
    result = osv.Result.model_validate_json((stages.get("scan", key, make).path / "result.json").read_bytes())
    return Scan(
        status="scanned",
        time=now,
        scanner=pinned.pins().osv_scanner.version,
        threshold=threshold,
        databases=result.databases,
        packages=result.packages,
        unscanned=result.unscanned,
        findings=waivers.apply(rules.waivers, result.findings, settings.version),
        security_suite=suite,
    )


def scan_again(candidate: Path, settings: BuildSettings, signer: Signer, trust: Trust) -> verify.Verified:
    """Replace a candidate's scan. Its disk, records and approvals stay as they are."""
    trust.require(signer.public, "build")
    rules = load_rules(replace(settings, advisories=settings.advisories or advisories.default_folder()))
    checked = verify.verify_unpublished(candidate, trust, disks=False)
    if layout.COMPONENTS not in checked.digests:
        raise bundle.refusal(checked.folder / layout.COMPONENTS, "is missing")
    listed = documents.load_json(checked.folder / layout.COMPONENTS, Components, stage=Stage.ARTIFACT)
    made = scan(
        listed.components, replace(settings, version=checked.version), rules, cache.Stages(cache.folder())
    )
    if made.security_suite is None and checked.scan:  # the earlier comparison keeps its own date
        made = made.model_copy(update={"security_suite": checked.scan.security_suite})
    vulnerabilities.write(checked.folder, {checked.qcow2.name: checked.disk_sha256}, made, signer)
    return verify.verify_unpublished(candidate, trust, disks=False)
