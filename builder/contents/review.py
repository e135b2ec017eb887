"""Scan a list of components for vulnerabilities: during a build, or later on a candidate."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ...core import documents, events, files
from ...core.findings import Failure, Finding, Stage
from ...evidence import bundle, layout, verify, vulnerabilities
from ...evidence.components import Component, Components
from ...evidence.keys import Signer
from ...evidence.trust import Trust
from ...evidence.vulnerabilities import Scan
from .. import cache, debian, tree
from ..settings import BuildSettings
from . import advisories, osv, pinned, policy, security_suite, waivers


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
    suite = security_suite.compare(components, *index, now) if index else None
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
