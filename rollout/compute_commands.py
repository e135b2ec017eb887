"""Upgrade, resume and roll back compute Scalable Units."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import events
from ..core.findings import raise_on_errors
from ..inventory.places import capped
from .drivers import host_keys
from .drivers.boot import Booter
from .drivers.fleet import Fleet
from .drivers.gates import Gates
from .drivers.slurm import Slurm
from .machines import compute, compute_orders
from .machines.common import refusal
from .machines.compute import Compute, Rules
from .planning.plan import Plan, make_plan, require_consent
from .session import Opened, Session
from .state.journal import PlannedUnit, Rollout


@dataclass(frozen=True)
class Choices:
    consents: Collection[str] = ()
    units: Sequence[str] = ()
    exclude: Sequence[str] = ()
    include: Sequence[str] = ()
    stop_after: str | None = None
    new_keys: Sequence[str] = ()


def upgrade(session: Session, manifest: Path, choices: Choices, *, dry_run: bool) -> Rollout:
    opened = session.begin(manifest, "compute")
    if opened.rollout.compute:
        fleet = _fleet(session, opened)
        state = compute_orders.turn_forward(opened.rollout.compute, fleet.rules, choices.stop_after)
    else:
        opened = _planned(session, opened, choices)
        fleet = _fleet(session, opened)
        state = compute_orders.start(fleet.rules, choices.stop_after)
    state = compute_orders.exclude(state, fleet.rules, choices.exclude)
    _survey(fleet, state, dry_run)
    session.warnings += [each.as_warning() for each in session.stand_by(opened, dry_run=dry_run)]
    return opened.rollout.but(compute=state) if dry_run else _run(session, opened, fleet, state)


def resume(session: Session, manifest: Path | None, choices: Choices, *, refresh: bool) -> Rollout:
    opened = session.reopen("compute", manifest)
    state, fleet = _started(opened), _fleet(session, opened)
    if refresh:
        before, opened = fleet.rules, _planned(session, opened, choices)
        fleet = _fleet(session, opened)
        state = compute_orders.replan(state, before, fleet.rules, choices.units)
    state = compute_orders.resume(state, fleet.rules, choices.units, choices.stop_after)
    state = compute_orders.include(state, fleet.rules, choices.include)
    return _go_on(session, opened, fleet, state, choices)


def rollback(session: Session, manifest: Path | None, choices: Choices, *, everything: bool) -> Rollout:
    opened = session.reopen("compute", manifest)
    state, fleet = _started(opened), _fleet(session, opened)
    if state.named("done") and not (everything or choices.units or state.holding):
        raise refusal("No SU is being worked on.", "Name finished ones with --unit, or give --all.")
    state = compute_orders.rollback(state, fleet.rules, list(state.units) if everything else choices.units)
    return _go_on(session, opened, fleet, state, choices)


def _go_on(session: Session, opened: Opened, fleet: Fleet, state: Compute, choices: Choices) -> Rollout:
    state = compute_orders.exclude(state, fleet.rules, choices.exclude)
    members = {member.hostname: member for member in opened.rollout.members}
    if strangers := [name for name in choices.new_keys if name not in members]:
        raise refusal(
            f"Not a node of this rollout: {', '.join(strangers)}.", "`omnia-rollout plan` lists them."
        )
    keys = {name: host_keys.accept_present(session.site, members[name]) for name in choices.new_keys}
    session.refresh_standby()
    return _run(session, opened, fleet, state.but(host_keys=state.host_keys | keys))


def _started(opened: Opened) -> Compute:
    if not opened.rollout.compute:
        raise refusal(
            "This rollout has no compute part yet.", "Start it with `omnia-rollout compute upgrade`."
        )
    return opened.rollout.compute


def _planned(session: Session, opened: Opened, choices: Choices) -> Opened:
    plan: Plan = make_plan(session.site.settings, opened.update.manifest)
    if not plan.units:
        raise refusal(
            "The manifest updates no compute node of the mapping file.", "See `omnia-rollout plan`."
        )
    consents = sorted({*opened.rollout.consents, *choices.consents})
    require_consent(plan.consents, consents)
    session.warnings += plan.warnings
    units = [PlannedUnit(name=name, members=members) for name, members in plan.units.items()]
    return replace(
        opened, rollout=opened.rollout.but(plan=units, consents=consents, slurm_host=plan.slurm_host)
    )


def _fleet(session: Session, opened: Opened) -> Fleet:
    site, rollout, manifest = session.site, opened.rollout, opened.update.manifest
    slurm = Slurm(site, site.settings.slurm.host or rollout.slurm_host, rollout.id)
    members = {name: [member.hostname for member in unit] for name, unit in rollout.units.items()}
    if rollout.compute:
        host_keys.pin_accepted(site, rollout.members, rollout.compute.host_keys)
    rules = Rules(members, site.settings.compute.failure_budget, site.settings.compute.reboot_batch)
    return Fleet(Gates(site, manifest, opened.keep, rollout.units, slurm, Booter(site, manifest)), rules)


def _survey(fleet: Fleet, state: Compute, dry_run: bool) -> None:
    """What is wrong with the last SU stops the first. A dry run also tries the first SU's gate."""
    gates = fleet.gates
    members = [
        each for name in state.queue for each in gates.units[name] if each.hostname not in state.left_out
    ]
    with events.step("Verify the artifacts"):
        changes = map(gates.change, {member.entry: member for member in members}.values())
        raise_on_errors(gates.keep.verify(changes, keep=not dry_run))
    with events.step(f"Survey {len(members)} nodes"):
        raise_on_errors(capped([problem.finding() for problem in gates.survey(members)]))
    if dry_run and state.unit:
        with events.step(f"{state.unit}: gate"):
            first = [member for member in gates.units[state.unit] if member.hostname not in state.left_out]
            raise_on_errors(each.finding() for each in gates.readiness(state, first, keep=False).problems)


def _run(session: Session, opened: Opened, fleet: Fleet, state: Compute) -> Rollout:
    def advance(state: Compute, outcome: compute.Outcome) -> Compute:
        return compute.advance(state, outcome, fleet.rules)

    return session.run(opened.rollout, "compute", state, fleet.act, advance, compute.Outcome)
