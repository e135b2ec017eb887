"""A release's grade, computed from its evidence."""

from datetime import UTC, datetime, timedelta

from ...core.findings import Finding, Severity, Stage
from ...profiles.catalog import FIRST_GROUP
from .. import layout
from ..signing import supply_chain
from ..statements.attempts import Attempt
from ..statements.record import Record
from ..statements.vulnerabilities import AHEAD, dated_ahead
from . import watch
from .verified import Verified

# A release states the rules that it was published under. Those of 1 lack `_second_rules`.
RULES = 2
_OLDEST_RECORD = timedelta(days=90)
SUPPLIED_KEY = "a supplied signing key"
FULL_SUITE = "the full suite on libvirt with KVM and no lab adjustment"


def missing_for_production(release: Verified, *, development_key: bool) -> list[str]:
    missing = [SUPPLIED_KEY] if development_key else []
    missing += missing_from_build(release)
    if not any(_is_full_strength(record) for record in release.passed(FIRST_GROUP)):
        missing.append(FULL_SUITE)
    second = _second_rules(release)
    if release.first_rules:
        missing = [need for need in missing if need not in second or need == SUPPLIED_KEY]
    else:
        missing += [need for need in second if need not in missing]
    return missing + release.approvals_missing(FIRST_GROUP)


def missing_for_group(release: Verified, group: str) -> list[str]:
    """Of a further group. The profile's values are the disk's, so the first group's record covers them."""
    covered = (each.model_copy(update={"untested": []}) for each in release.passed(group))
    full = [each.attempt.started for each in covered if _is_full_strength(each)]
    return [f"{need}, for {group}" for need in (_too_old(full, release.judged_at) if full else [FULL_SUITE])]


def _too_old(full: list[datetime], at: datetime) -> list[str]:
    if full and at - max(full) > _OLDEST_RECORD:
        return [f"a record at most {_OLDEST_RECORD.days} days old (it is of {max(full).date()})"]
    return []


def missing_from_build(release: Verified) -> list[str]:
    """The part that is known before any boot."""
    missing = [] if layout.SBOM in release.digests else ["an SBOM"]
    if "inspect" not in supply_chain.linked_steps(release.digests):
        missing.append("a signed inspection of the disk")
    missing += release.scan.missing(release.judged_at) if release.scan else ["a vulnerability scan"]
    if not (release.entitlement and release.entitlement.passed):
        missing.append("a passed licence policy")
    return missing


def warnings(release: Verified, now: datetime) -> list[Finding]:
    """What an approver, a publisher or a reader should know, though the grade does not say it."""
    found = [*release.warnings, *map(_failure, release.history.failures), *ageing(release, now)]
    if release.development_signed and not release.provenance.development_key:
        message = f"A development key signed {', '.join(release.development_signed)}."
        fix = "For production grade, sign them with keys from `omnia-release keygen`."
        found.append(_warning(message, fix, "key"))
    return found


def ageing(release: Verified, now: datetime) -> list[Finding]:
    """Neither time nor stricter rules change a published grade. They only bring these warnings."""
    kept = f"{release.version} keeps the grade that it was published with. Today it would also need"
    needs = _second_rules(release) if release.first_rules else []
    found = [_warning(f"{kept} {need}.", watch.NEWER, "grade") for need in needs]
    if release.first_rules and not release.missing:
        message = (
            f"{release.version} keeps a grade from earlier rules. Its evidence cannot show replaced "
            "failures, waivers for other products, or every use of a development key."
        )
        found.append(_warning(message, watch.NEWER, "grade"))
    if not release.candidate and release.judged_at - now > AHEAD:
        message = f"{release.version} was published on {release.judged_at.date()}, which is in the future."
        found.append(_warning(message, "Check this machine's clock, then ask the publisher.", "grade"))
    return found + watch.warnings(release, now)


def _second_rules(release: Verified) -> list[str]:
    at = release.judged_at
    needs = [SUPPLIED_KEY] if release.development_signed else []
    needs += release.scan.doubts(at) if release.scan else []
    built = release.provenance.finished
    needs += dated_ahead("a build", built if built.tzinfo else built.replace(tzinfo=UTC), at)
    for record in release.records:
        if record.verdict != "not-run":
            needs += dated_ahead(f"a record {record.name}", record.attempt.started, at)
    for each in release.approvals:
        needs += dated_ahead(f"an approval from the role {each.approval.role}", each.approval.time, at)
    full = [each.attempt.started for each in release.passed(FIRST_GROUP) if _is_full_strength(each)]
    needs += _too_old(full, at)
    if unlogged := release.history.unlogged:
        needs.append(f"the whole log of attempts ({layout.ATTEMPT_LOG} lacks {', '.join(unlogged)})")
    return needs


def _failure(attempt: Attempt) -> Finding:
    when = f"{attempt.started.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    seen = "; ".join(filter(None, [attempt.reason, *attempt.failed_checks[:3]])) or "no reason is recorded"
    message = f"The qualification {attempt.record} of {when} failed: {seen.rstrip('.')}."
    fix = f"Find out why before you rely on this disk. The files of each attempt are in {layout.RECORDS}/."
    return _warning(message, fix, "attempts")


def _warning(message: str, fix: str, field: str) -> Finding:
    return Finding(Stage.ARTIFACT, message, fix, Severity.WARNING, field=field)


def _is_full_strength(record: Record) -> bool:
    run = (record.platform, record.suite, record.accelerator)
    return run == ("libvirt", "full", "kvm") and not record.lab_adjustments and not record.untested
