"""The control plane: its checks, and the phases of `configure` in order."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from ...core import events
from ...core.findings import Stage
from .. import settings
from ..addons import addon_states, applying, site_checks, system_pods
from ..checks import ownership, validate
from ..checks.session import session
from ..cluster import dns, snapshots
from ..cluster.decide import Plan, decide
from ..guests.guest import Guest, at_once
from ..guests.run import Run
from ..phases import finish, initialise, join, networking, prepare, repair, replacement
from ..readiness import diagnosis
from ..readiness.settle import settle
from ..settings import drift, host, refusals
from . import Group, Phase, carry_out

_Work = Callable[[Run, Plan], Awaitable[object]]


@asynccontextmanager
async def _session(run: Run, lock: bool) -> AsyncIterator[None]:
    async with session(run, lock=lock), diagnosis.explaining(run):
        yield


def _on_pilot(work: Callable[[Run, Guest], Awaitable[None]]) -> _Work:
    return lambda run, plan: work(run, plan.pilot)


async def _check_guests(run: Run) -> None:
    await validate.check_network(run)
    await refusals.check(run)
    await site_checks.check_charts(run)


async def _plan(run: Run) -> Plan | None:
    await settings.undo_unconfirmed(run)
    await repair.members(run)
    diagnosis.watch(run)
    if not (plan := await decide(run)):
        await settings.apply_without_api(run)
    return plan


def _unfinished(run: Run, plan: Plan) -> bool:
    return not all(guest.configured for guest in run.guests)


async def _prepare(run: Run, guests: list[Guest]) -> None:
    await at_once(repair.kernel(run, guest) for guest in guests)
    await at_once(prepare.prepare(run, guest) for guest in guests)


async def _prepare_first(run: Run, plan: Plan) -> None:
    await _prepare(run, [plan.pilot] if plan.found else plan.joiners)


async def _found(run: Run, plan: Plan) -> None:
    """The others are prepared while the first one starts."""
    await at_once([initialise.initialise(run, plan.pilot), _prepare(run, plan.joiners)])


async def _connect_members(run: Run, plan: Plan) -> None:
    """Before any join, so that the VIP's holder already speaks to the new nodes."""
    for guest in plan.settled(run.guests):
        await networking.hold_vip(run, guest)
        await networking.add_bridge(run, plan.pilot, guest)


async def _join(run: Run, plan: Plan) -> None:
    for guest in plan.joiners:  # one at a time: etcd admits one learner
        with events.step(f"Join {guest.hostname}"):
            await replacement.announce(run, plan.pilot, guest)
            await join.join(run, plan.pilot, guest)
            await networking.add_bridge(run, plan.pilot, guest)
            await networking.hold_vip(run, guest)


async def _route(run: Run, plan: Plan) -> None:
    await at_once(networking.add_routes(run, plan.pilot, guest) for guest in run.guests)
    await at_once(networking.move_pods(run, plan.pilot, guest) for guest in run.guests)
    if plan.joiners and not plan.found and run.site.vms and run.site.cluster.cni == "builtin":
        message = (
            f"This gives a new node no route to the pods on the VMs of `vms`, such as {run.site.vms[0]}."
        )
        fix = "Run `omnia-guest configure --group NAME` for each group in `vms`."
        run.report.warn(Stage.APPLICATION, message, fix, field="vms")


async def _check_readiness(run: Run, guests: list[Guest], patience: float) -> None:
    with events.step("Check readiness"):
        view = await settle(run, guests, patience)
    await addon_states.report_all(run, view.pilot)
    await at_once(host.warn_if_unmounted(run, guest) for guest in guests)
    await snapshots.report_scheduled(run, guests)
    ownership.warn_of_expiry(run)


_PHASES: tuple[Phase[Plan], ...] = (
    Phase("Check the version skew", replacement.check_skew),
    Phase("Check the pod network's images", applying.require_images, lambda run, _: run.site.addons.network),
    Phase(
        "Save an etcd snapshot", _on_pilot(snapshots.before_replacing), lambda _, p: p.replaced or p.removed
    ),
    Phase("Remove members", replacement.remove_named, lambda _, plan: plan.removed),
    Phase("Put back the cluster's objects", _on_pilot(repair.cluster), lambda run, _: run.to_mend),
    Phase("Apply the settings", _on_pilot(settings.apply_all), lambda run, plan: not _unfinished(run, plan)),
    Phase("Apply the hosts' settings", lambda run, _: settings.apply_before_joins(run), _unfinished),
    Phase("Prepare", _prepare_first, lambda _, plan: plan.found or plan.joiners, long=True),
    Phase("Start the cluster", _found, lambda _, plan: plan.found, long=True),
    Phase("Remove stale members", replacement.remove_stale, lambda _, p: p.learners or p.replaced),
    Phase("Connect the members", _connect_members),
    Phase("Install the probe", _on_pilot(dns.install_probe)),
    Phase("Align the system pods", _on_pilot(system_pods.align)),
    Phase("Apply the pod network", _on_pilot(applying.apply_network), lambda run, _: run.site.addons.network),
    Phase("Grow DNS", _on_pilot(dns.add_second_server), lambda _, p: p.joiners and not p.found),
    Phase("Join", _join, lambda _, plan: plan.joiners),
    Phase("Route the pods", _route),
    Phase("Apply the other settings", _on_pilot(settings.apply_all), _unfinished),
    Phase("Finish", _on_pilot(finish.finish)),
    Phase("Apply the other add-ons", _on_pilot(applying.apply_others)),
)
GROUP = Group(
    session=_session,
    check_input=site_checks.check_input,
    check_guests=_check_guests,
    check_for_faults=diagnosis.check_for_faults,
    mend_checks=settings.set_clocks,
    plan=_plan,
    phases=_PHASES,
    check_drift=drift.report,
    check_readiness=_check_readiness,
)


# These three are only for programs written against a release that had them.
async def converge(run: Run, plan: Plan, phases: Sequence[Phase[Plan]] = _PHASES) -> None:
    await carry_out(run, plan, phases)


async def before_changes(run: Run, plan: Plan) -> None:
    await converge(run, plan, _PHASES[: [phase.title for phase in _PHASES].index("Prepare")])


async def before_joins(run: Run, pilot: Guest) -> None:
    await system_pods.align(run, pilot)
    await applying.apply_network(run, pilot)
