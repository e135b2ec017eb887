"""The supported workflow: connect, gather, validate, and only then change."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..core import aliases
from ..core.findings import Failure, Finding, Stage
from . import groups
from .checks import cis, ownership, standing
from .checks.session import members
from .checks.validate import check_nodes
from .groups import Group, carry_out
from .guests import telemetry
from .guests.guest import at_once
from .guests.report import judged
from .guests.run import Run

aliases.serve(__name__)
Work = Callable[[Run], Awaitable[object]]


def execute(run: Run, command: str, work: Work) -> list[Finding]:
    """Do `work`, and return every finding, errors in order of weight. `run.report` holds the rest."""
    with telemetry.recorded(run, command) as findings:
        try:
            asyncio.run(_guarded(run, work))
        except Failure as failure:
            findings += failure.findings
        findings += run.report.errors + run.report.warnings
        findings[:] = map(run.with_group, findings)
    return findings


async def _guarded(run: Run, work: Work) -> None:
    try:
        await work(run)
    finally:
        for guest in run.guests:
            state = run.report.nodes[guest.hostname]
            if guest.remote.lost:
                state.reachability = "unreachable"
            if state.configuration != "foreign":
                ownership.describe(run, guest)


def _group(run: Run) -> Group[Any]:
    return groups.of(run.admitted.group.name)


def check_input(run: Run) -> None:
    if findings := [*_group(run).check_input(run), *check_nodes(run, run.site.nodes)]:
        raise Failure(*findings)


async def validate(run: Run) -> None:
    cis.require_control_plane(run)
    check_input(run)
    async with (group := _group(run)).session(run, False):
        standing.check_newcomers(run)
        await group.check_guests(run)
        if group.check_for_faults:
            await group.check_for_faults(run)
        if run.options.cis:
            await cis.report(run)


async def configure(run: Run) -> None:
    check_input(run)
    async with (group := _group(run)).session(run, not run.options.dry_run):
        standing.check_newcomers(run)
        await group.check_guests(run)
        await group.mend_checks(run)
        run.stop_on_errors()
        if plan := await group.plan(run):
            await carry_out(run, plan, group.phases)
        if not run.imagined:
            await _readiness(run, run.pace.ready if run.report.changes else run.pace.recheck)


async def status(run: Run) -> None:
    cis.require_control_plane(run)
    async with _group(run).session(run, False):
        standing.warn_of_members(run)
        await judge_cluster(run)
        if run.options.cis:
            await cis.report(run)


async def judge_cluster(run: Run) -> None:
    """Within a session: how far each node's configuration got, and then readiness."""
    problem = {"unconfigured": "It is not configured.", "partial": "Its configuration was cut short."}
    for guest in run.guests:
        # A running cluster may still know it, and the flag does no harm if not.
        known = not guest.kubernetes.ever_started and any(peer.configured for peer in run.guests)
        fix = f"Run `omnia-guest configure{f' --replace {guest.hostname}' * known}`."
        if (state := run.report.nodes[guest.hostname].configuration) != "foreign":
            check = judged(Stage.CONFIGURATION, "configured", guest.hostname, problem.get(state), state, fix)
            run.report.record([check])
    drift = partial(_group(run).check_drift, run, [guest for guest in members(run) if guest.configured])
    if run.options.wait:  # some settings can be read only once the cluster is up
        await _readiness(run, 0)
        await drift()
    else:
        await at_once([_readiness(run, 0), drift()])


async def _readiness(run: Run, usual_wait: float) -> None:
    if guests := members(run):
        patience = usual_wait if run.options.wait is None else run.options.wait
        await _group(run).check_readiness(run, guests, patience)
