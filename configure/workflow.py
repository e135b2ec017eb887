"""The supported workflow: connect, gather, validate, and only then change."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from ..core import events
from ..core.findings import Failure, Finding, Stage
from . import gather, ownership, telemetry
from . import validate as validation
from .guest import Guest
from .operations import hooks
from .phases.converge import converge
from .phases.decide import decide
from .readiness.settle import settle
from .report import judged
from .run import Run

Work = Callable[[Run], Awaitable[object]]


def execute(run: Run, command: str, work: Work) -> list[Finding]:
    """Do `work`, and return every finding, errors in order of weight. `run.report` holds the rest."""
    with telemetry.recorded(run, command) as findings:
        try:
            asyncio.run(_guarded(run, work))
        except Failure as failure:
            findings += failure.findings
        findings += run.report.errors + run.report.warnings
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


@asynccontextmanager
async def session(run: Run, *, lock: bool = False) -> AsyncIterator[None]:
    """Fill `run.guests` with the nodes that answer, and judge them. Failures are recorded, not raised."""
    async with AsyncExitStack() as stack:
        remotes = await gather.connect(run, stack)  # in no step, whose display would hide a passphrase prompt
        with events.step("Inspect the guests"):
            if lock and len(remotes) == len(run.site.nodes):
                await gather.lock(run, remotes)
            await gather.gather(run, remotes)
            validation.judge_guests(run)
        yield


async def validate(run: Run) -> None:
    validation.check_input(run)
    async with session(run):
        await validation.check_network(run)


async def configure(run: Run) -> None:
    validation.check_input(run)
    async with session(run, lock=not run.options.dry_run):
        await validation.check_network(run)
        run.stop_on_errors()
        if plan := await decide(run):
            await converge(run, plan)
        if not run.imagined:
            await _readiness(run, run.pace.ready if run.report.changes else run.pace.recheck)


async def status(run: Run) -> None:
    async with session(run):
        await judge_cluster(run)


async def judge_cluster(run: Run) -> None:
    """Within a session: how far each node's configuration got, and then readiness."""
    problem = {"unconfigured": "It is not configured.", "partial": "Its configuration was cut short."}
    fix = "Run `omnia-guest configure`."
    for guest in run.guests:
        if (state := run.report.nodes[guest.hostname].configuration) != "foreign":
            check = judged(Stage.CONFIGURATION, "configured", guest.hostname, problem.get(state), state, fix)
            run.report.record([check])
    await _readiness(run, 0)


def members(run: Run) -> list[Guest]:
    """The guests that we reached and that are part of this cluster."""
    states = run.report.nodes
    return [each for each in run.guests if each.joined and states[each.hostname].configuration != "foreign"]


async def _readiness(run: Run, usual_wait: float) -> None:
    if guests := members(run):
        with events.step("Check readiness"):
            view = await settle(run, guests, usual_wait if run.options.wait is None else run.options.wait)
        await hooks.report(run, view.pilot)
        ownership.warn_of_expiry(run)
