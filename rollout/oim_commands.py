"""Upgrade, resume and roll back the OIM pair."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..core import events
from ..core.findings import Failure, Finding, Severity, Stage, raise_on_errors
from .drivers import standby
from .drivers.pair import Pair
from .machines import oim
from .machines.common import refusal
from .machines.oim import Oim
from .planning.plan import irreversibility, require_consent
from .session import Opened, Session
from .state.journal import Rollout


def upgrade(session: Session, path: Path, given: Collection[str], *, dry_run: bool) -> Rollout:
    opened = session.begin(path, "oim")
    rollout, manifest = opened.rollout, opened.update.manifest
    if rollout.oim and rollout.oim.goal == "target":
        fix = "Use `omnia-rollout oim resume`, `oim rollback` or `accept`."
        raise refusal(
            f"This OIM upgrade has started already, and is {rollout.oim.status}.", fix, Stage.ROLLOUT
        )
    pair = replace(Pair.of(session.site, manifest, opened.keep), keeping=not dry_run)
    rollout = rollout.but(consents=sorted({*rollout.consents, *given}))
    require_consent(irreversibility(manifest), rollout.consents)
    if rollout.oim and not dry_run:
        _stand_by(session, opened, rollout.consents, dry_run)
        return _run(session, rollout, pair, oim.turn(rollout.oim, "target", manifest))
    # Outside the journal: an upgrade that cannot begin leaves nothing to close.
    with events.step("OIM: confirm"):
        state = oim.advance(Oim(), pair.act(Oim()), manifest)
        raise_on_errors(problem.finding() for stop in state.stops for problem in stop.problems)
    _stand_by(session, opened, rollout.consents, dry_run)
    # That took time, so the run looks again.
    return rollout.but(oim=state) if dry_run else _run(session, rollout, pair, Oim())


def _stand_by(session: Session, opened: Opened, consents: Collection[str], dry_run: bool) -> None:
    """An installation may end a run on that host, so then the other must be able to go on."""
    missing = session.stand_by(opened, dry_run=dry_run)
    if own := session.site.own_host:
        message = f"This runs on {own.name}, which it will upgrade."
        if missing and "allow-no-peer" not in consents:
            fix = "Mend the other host as below, run from a third machine, or add --allow-no-peer."
            raise Failure(Finding(Stage.ROLLOUT, message, fix, field="allow-no-peer"), *missing)
        there = f"{standby.folder(session.site)}/rollout.yml"
        fix = f"If that ends it, run on the other host: omnia-rollout oim resume --settings {there}"
        events.note(f"{message} {fix}")
        session.warnings.append(Finding(Stage.ROLLOUT, message, fix, Severity.WARNING, node=own.name))
    session.warnings += [each.as_warning() for each in missing]


def resume(session: Session, path: Path | None) -> Rollout:
    opened = session.reopen("oim", path)
    pair = Pair.of(session.site, opened.update.manifest, opened.keep)
    if not (state := _started(opened)).in_hand:
        return opened.rollout
    session.refresh_standby()
    return _run(session, opened.rollout, pair, oim.resume(state))


def rollback(session: Session, path: Path | None, *, without_failover: bool = False) -> Rollout:
    opened = session.reopen("oim", path)
    pair = Pair.of(session.site, opened.update.manifest, opened.keep)
    state = oim.turn(_started(opened), "source", pair.manifest).but(without_failover=without_failover)
    session.refresh_standby()
    return _run(session, opened.rollout, pair, state)


def _started(opened: Opened) -> Oim:
    if not opened.rollout.oim:
        raise refusal("This rollout has no OIM part yet.", "Start it with `omnia-rollout oim upgrade`.")
    return opened.rollout.oim


def _run(session: Session, rollout: Rollout, pair: Pair, state: Oim) -> Rollout:
    def advance(state: Oim, outcome: oim.Outcome) -> Oim:
        return oim.advance(state, outcome, pair.manifest)

    return session.run(rollout, "oim", state, pair.act, advance, oim.Outcome)
