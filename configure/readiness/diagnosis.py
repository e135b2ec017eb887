"""Put the rules for causes to work in a run: before a change, at each look, and after a failure."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from ...core import events
from ...core.findings import Failure, Finding, Severity, Stage
from ..guests.report import Check, weight
from ..guests.run import Run
from . import causes
from .causes.rule import STEP, SYMPTOMS
from .facts import Facts
from .survey import survey

CHECK = "known_faults"


def checks(facts: Facts, found: Sequence[causes.Match]) -> list[Check]:
    failed = []
    for match in found:
        check = Check.failed(CHECK, causes.finding(facts, match))
        failed += [replace(check, node=name) for name in match.nodes] or [check]
    sick = {check.node for check in failed}
    sound = [node.hostname for node in facts.nodes if node.hostname not in sick]
    return failed + [Check(CHECK, name, "none of those that show without a failure") for name in sound]


async def check_for_faults(run: Run) -> None:
    """For `validate`. What `configure` mends by itself only warns."""
    facts = await survey(run)
    found = causes.matches(facts)
    run.report.record(checks(facts, [match for match in found if not match.mended]))
    run.report.warnings += [causes.finding(facts, match).as_warning() for match in found if match.mended]
    run.report.warnings += causes.warnings(facts)


async def stop_before_joins(run: Run) -> Facts:
    """For `configure`. With no node to join it goes on, as a setting may be urgent, or be the cure."""
    facts = await survey(run)
    if not all(guest.joined for guest in run.guests):
        run.report.record(checks(facts, [match for match in causes.matches(facts) if not match.mended]))
    return facts


def watch(run: Run) -> None:
    """From now on a long wait looks for its cause, and ends when it finds one."""
    for guest in run.guests:
        guest.diagnose = partial(_in_the_way, run)


async def _in_the_way(run: Run, failed: Sequence[Finding]) -> list[Finding]:
    step = Finding(Stage.CONFIGURATION, "", "", field="timeout")
    facts = await survey(run, failed or [step])
    blocking = [
        causes.finding(facts, match)
        for match in causes.matches(facts)
        if any(match.explains(each.node, each.field) or each.cause == match.cause.name for each in failed)
        or (not failed and match.cause.explains >= STEP and not match.mended)
    ]
    found = blocking or list(causes.stuck(facts))
    return found if failed else [replace(each, stage=Stage.CONFIGURATION) for each in found]


@asynccontextmanager
async def explaining(run: Run) -> AsyncIterator[None]:
    """Within a session. Whatever fails inside comes out under its cause."""
    try:
        yield
    except Failure as failure:
        raise Failure(*await _explain(run, failure.findings), data=failure.data) from None
    await _explain(run, [])


async def _explain(run: Run, raised: list[Finding]) -> list[Finding]:
    """Rewrites the report's failed checks, and returns what takes the place of `raised`."""
    report = run.report
    open_ = [each for each in raised if _unexplained(each) and not each.cause]
    failed = [*open_, *report.errors]
    if not any(map(_unexplained, failed)):
        return raised
    with events.step("Look for the cause"):
        facts = await survey(run, failed)
    accounts, unshown = causes.explain(facts, failed)
    account = {id(each): found for each, found in zip(failed, accounts, strict=True)}
    report.checks[:] = [replace(c, finding=account.get(id(c.finding), c.finding)) for c in report.checks]
    for each in unshown:
        if causes.CAUSES[each.cause or ""].mended and not any(c.name == "readyz" for c in report.checks):
            continue  # no readiness was judged, and the next `configure` sees to it
        report.record([Check.failed(CHECK, each)])
    recorded = {id(each) for each in report.errors}
    kept = [each for each in raised if not any(each is other for other in open_)]
    folded = {id(each): each for each in accounts[: len(open_)] if id(each) not in recorded}
    return [*sorted(folded.values(), key=weight), *kept]


def _unexplained(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR and (
        finding.field in SYMPTOMS or finding.cause in causes.CAUSES
    )
