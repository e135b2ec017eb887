"""One command's hold on a site: the lock, the journal, the signed update and telemetry."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from ..core import events, files, telemetry
from ..core.findings import Failure, Finding, Severity, Stage
from ..evidence.signing.trust import Trust, load_trust
from .drivers import standby
from .drivers.site import Site, reach
from .machines import compute, oim
from .machines.common import Problem, problems_of, refusal
from .planning.settings import Settings
from .state import status
from .state.journal import Part, Rollout
from .state.status import Summary
from .state.store import Store
from .update import signing
from .update.artifacts import Keep, Origin
from .update.signing import Update
from .update.values import fold

S = TypeVar("S", compute.Compute, oim.Oim)
R = TypeVar("R", compute.Outcome, oim.Outcome)


def drive(
    state: S,
    save: Callable[[S], None],
    act: Callable[[S], R],
    advance: Callable[[S, R], S],
    failed: Callable[[list[Problem]], R],
) -> S:
    """`save` returns once the state is durable. Whatever is raised leaves a run that can be resumed."""
    save(state)
    while state.status == "running":
        try:
            outcome = act(state)
        except Failure as failure:
            outcome = failed(problems_of(failure.findings))
        state = advance(state, outcome)
        save(state)
    return state


KEPT = "artifacts"
HOST_KEYS = "known_hosts"


@dataclass(frozen=True)
class Opened:
    rollout: Rollout
    update: Update
    keep: Keep


@dataclass
class Session:
    site: Site
    store: Store
    warnings: list[Finding] = field(default_factory=list)
    unsent: list[str] = field(default_factory=list)  # event lines

    def current(self) -> Rollout:
        if not self.store.rollout or self.store.rollout.accepted:
            fix = "Start one with `compute upgrade` or `oim upgrade`, or check `state` in the settings."
            raise refusal(f"No rollout is open in {self.store.folder}.", fix)
        return self.store.rollout

    def begin(self, manifest: Path, part: Part) -> Opened:
        """The open rollout if it is of this manifest, or else a new one. Nothing is recorded yet."""
        update, before = signing.open_signed(manifest, self._trust()), self.store.rollout
        if before and not before.accepted:
            if before.manifest_sha256 != update.sha256:
                fix = "One rollout at a time: finish it or roll it back, then run `omnia-rollout accept`."
                raise refusal(f"The rollout of {before.name} is still open.", fix, Stage.ROLLOUT)
            return self.reopen(part, manifest)
        now = datetime.now(UTC)
        rollout = Rollout(
            id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
            started=now,
            name=update.manifest.name,
            source=update.manifest.source,
            target=update.manifest.target,
            manifest_file=str(manifest.absolute()),
            manifest_sha256=update.sha256,
            bundle=signing.bundle_path(manifest).read_text(encoding="utf-8"),
            earlier=[*before.earlier, before.id] if before else [],
        )
        return self._opened(rollout, update)

    def reopen(self, part: Part, manifest: Path | None = None) -> Opened:
        """The open rollout, with its signature verified again. `manifest` says where the packages now are."""
        rollout = self.current()
        for name, other in rollout.parts.items():
            if name != part and other.in_hand:
                fix = f"Finish it with `{name} resume` or `{name} rollback` first."
                raise refusal(f"The {name} part of this rollout is under way.", fix, Stage.ROLLOUT)
        if manifest:
            if signing.open_signed(manifest, self._trust()).sha256 != rollout.manifest_sha256:
                raise refusal(
                    f"{manifest} is not this rollout's manifest.",
                    f"Give that of {rollout.name}.",
                    Stage.ARTIFACT,
                )
            rollout = rollout.but(manifest_file=str(manifest.absolute()))
        return self._opened(rollout, self.verified(rollout))

    def stand_by(self, opened: Opened, *, dry_run: bool) -> list[Finding]:
        """Before a start: why the rollout could not be resumed from the other OIM hosts."""
        keep, manifest, found = opened.keep, Path(opened.rollout.manifest_file), []
        changes = [change for _, change in opened.update.manifest.changes()]
        packages = {f"{KEPT}/{name}": path for name, path in keep.packages(changes).items()}
        for host in standby.peers(self.site):
            with events.step(f"Try a resume from {host.name}"):
                found += (
                    standby.rehearse(self.site, host, manifest)
                    if dry_run
                    else standby.prepare(self.site, host, manifest, packages)
                )
        return found

    def refresh_standby(self) -> None:
        if not (oim := self.site.settings.oim) or len(oim.hosts) < 2:
            return  # --without-oim holds for one command, and must not reach their settings
        self.warnings += [
            each.as_warning()
            for host in standby.peers(self.site)
            for each in standby.refresh(self.site, host)
        ]

    def verified(self, rollout: Rollout) -> Update:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "journal.sigstore.json")).write_text(rollout.bundle, encoding="utf-8")
            return signing.open_bundle(copy, self._trust())

    def run(
        self,
        rollout: Rollout,
        part: Part,
        state: S,
        act: Callable[[S], R],
        advance: Callable[[S, R], S],
        failed: Callable[[list[Problem]], R],
    ) -> Rollout:
        def save(state: S) -> None:
            next_step = {"step": state.step, "subject": state.subject} if state.status == "running" else {}
            event = "intent" if next_step else state.status
            self.record(rollout.but(**{part: state}), event, part=part, goal=state.goal, **next_step)

        def shown(state: S) -> R:
            title, started = status.title(state), time.monotonic()
            events.emit("start", title, part=part)
            outcome = None
            try:
                outcome = act(state)
                return outcome
            finally:
                kind = "done" if outcome and not outcome.problems else "failed"
                events.emit(kind, title, seconds=time.monotonic() - started, part=part)

        drive(state, save, shown, advance, failed)
        self._tell_of_keys(self.current())
        return self.current()

    def _tell_of_keys(self, rollout: Rollout) -> None:
        if keys := rollout.compute and rollout.compute.host_keys:
            files.write(path := self.store.folder / HOST_KEYS, "".join(f"{line}\n" for line in keys.values()))
            message = f"These nodes have new host keys, which this rollout's journal holds: {fold(keys)}."
            fix = f"For other uses of SSH, and the next rollout, add {path} to your known_hosts."
            self.warnings.append(Finding(Stage.ROLLOUT, message, fix, Severity.WARNING, field="host_keys"))

    def record(self, rollout: Rollout, event: str, **about: object) -> None:
        self.store.record(rollout, event, **about)
        summary = status.summary(rollout, running=True)
        events.emit("status", f"{rollout.name}: {summary['phase']}", seconds=None, **status.brief(summary))
        self.publish(rollout, last=False)

    def publish(self, rollout: Rollout, *, last: bool) -> None:
        """After a push has failed, only the last is tried: each can cost seconds."""
        text = status.write_metrics(
            self.store.folder / "metrics/rollout.prom", status.summary(rollout, running=not last)
        )
        if last or not any(each.field == "telemetry" for each in self.warnings):
            missed = telemetry.push(self.site.settings.telemetry, self.unsent, text)
            self.warnings = [*(each for each in self.warnings if each.field != "telemetry"), *missed]
            if not missed:
                self.unsent.clear()

    def _trust(self) -> Trust:
        return load_trust(key=self.site.settings.key, trust=self.site.settings.trust)

    def _opened(self, rollout: Rollout, update: Update) -> Opened:
        origin = Origin(Path(rollout.manifest_file).parent, self.site.settings.artifact_ca)
        return Opened(rollout, update, Keep(self.store.folder / KEPT, origin, update.digests))


@contextmanager
def hold(settings: Settings) -> Iterator[Session]:
    with reach(settings) as site:
        store = Store(settings.state, site.replicas())
        with store.held(), telemetry.recording(settings.state / "events.jsonl") as lines:
            session, before = Session(site, store, unsent=lines), store.rollout
            try:
                yield session
            finally:
                if store.rollout and store.rollout is not before:
                    session.publish(store.rollout, last=True)


def standing(settings: Settings, *, local: bool = False) -> Summary:
    with reach(settings) as site:
        store = Store(settings.state, [] if local else site.replicas())
        running = store.in_use()  # first: a run that ends in between then shows as ended, not as killed
        if not (found := store.read()):
            return {"rollout": None, "phase": "none", "oim": None, "compute": None}
        return status.summary(found.rollout, running=running)
