"""Upgrade, resume and roll back the OIM pair."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..core import events
from ..core.findings import Stage, raise_on_errors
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
        return _run(session, rollout, pair, oim.turn(rollout.oim, "target", manifest))
    # Outside the journal: an upgrade that cannot begin leaves nothing to close.
    with events.step("OIM: confirm"):
        state = oim.advance(Oim(), pair.act(Oim()), manifest)
        raise_on_errors(problem.finding() for stop in state.stops for problem in stop.problems)
    return rollout.but(oim=state) if dry_run else _run(session, rollout, pair, state)


def resume(session: Session, path: Path | None) -> Rollout:
    opened = session.reopen("oim", path)
    pair = Pair.of(session.site, opened.update.manifest, opened.keep)
    state = _started(opened)
    return _run(session, opened.rollout, pair, oim.resume(state)) if state.in_hand else opened.rollout


def rollback(session: Session, path: Path | None) -> Rollout:
    opened = session.reopen("oim", path)
    pair = Pair.of(session.site, opened.update.manifest, opened.keep)
    return _run(session, opened.rollout, pair, oim.turn(_started(opened), "source", pair.manifest))


def _started(opened: Opened) -> Oim:
    if not opened.rollout.oim:
        raise refusal("This rollout has no OIM part yet.", "Start it with `omnia-rollout oim upgrade`.")
    return opened.rollout.oim


def _run(session: Session, rollout: Rollout, pair: Pair, state: Oim) -> Rollout:
    def advance(state: Oim, outcome: oim.Outcome) -> Oim:
        return oim.advance(state, outcome, pair.manifest)

    return session.run(rollout, "oim", state, pair.act, advance, oim.Outcome)
