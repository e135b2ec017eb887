"""A release's grade, computed from its evidence."""

from datetime import datetime

from ..core.findings import Finding, Severity, Stage
from ..profiles.catalog import FIRST_GROUP
from . import chain, layout
from .record import Record
from .verified import Verified
from .vulnerabilities import FRESH

SUPPLIED_KEY = "a supplied signing key"
FULL_SUITE = "the full suite on libvirt with KVM and no lab adjustment"


def missing_for_production(release: Verified, *, development_key: bool) -> list[str]:
    missing = [SUPPLIED_KEY] if development_key else []
    missing += missing_from_build(release)
    if not any(_is_full_strength(record) for record in release.passed(FIRST_GROUP)):
        missing.append(FULL_SUITE)
    return missing + release.approvals_missing(FIRST_GROUP)


def missing_from_build(release: Verified) -> list[str]:
    """The part that is known before any boot."""
    missing = [] if layout.SBOM in release.digests else ["an SBOM"]
    if "inspect" not in chain.linked_steps(release.digests):
        missing.append("a signed inspection of the disk")
    missing += release.scan.missing(release.judged_at) if release.scan else ["a vulnerability scan"]
    if not (release.entitlement and release.entitlement.passed):
        missing.append("a passed licence policy")
    return missing


def ageing(release: Verified, now: datetime) -> list[Finding]:
    """Time does not change a published grade. It only brings these warnings."""
    scan = release.scan
    if release.candidate or not scan or scan.findings is None:
        return []
    said = []
    if now - scan.time > FRESH:
        said.append(f"The vulnerability scan of {release.version} is {(now - scan.time).days} days old.")
    if lapsed := {each.id for each in scan.blocking(now)} - {
        each.id for each in scan.blocking(release.judged_at)
    }:
        said.append(
            f"Waivers of {release.version} have expired since its release: {', '.join(sorted(lapsed))}."
        )
    fix = "Ask the publisher for a newer release."
    return [Finding(Stage.ARTIFACT, each, fix, Severity.WARNING, field="vulnerabilities") for each in said]


def _is_full_strength(record: Record) -> bool:
    run = (record.platform, record.suite, record.accelerator)
    return run == ("libvirt", "full", "kvm") and not record.lab_adjustments and not record.untested
