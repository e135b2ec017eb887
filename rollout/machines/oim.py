"""Bring the OIM pair to one version, passive first.

`confirm` looks at both hosts and decides what comes next, so one sequence serves the upgrade, and the
rollback before the switch, after it and after convergence. A host is barred from the active role before it is
changed, and admitted again only once it has passed validation. No change is decided on health older than
that look.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from ...core.findings import Stage
from ..update.manifest import Manifest, Side
from .common import Problem, State, Status, Stop, refusal

Step = Literal["confirm", "bar", "install", "validate", "admit", "switch", "switch-back", "migrate", "finish"]
Role = Literal["active", "passive", "unknown"]
_BY_HAND = "Mend the pair with its HA software until both hosts name the same one as active, then resume."


class Oim(State):
    status: Status = "running"
    goal: Side = "target"
    step: Step = "confirm"
    host: str | None = None  # the one that the step is about
    active: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)  # as last seen
    state_version: str | None = None
    begun: bool = False  # a host has been barred
    barred: str | None = None  # the host that we may have barred, and have not admitted since
    without_failover: bool = False  # consent, for this run, to bar a sound passive beside a sick active
    unsound: list[str] = Field(default_factory=list)  # changed or failed, and not validated since
    validated: list[str] = Field(default_factory=list)  # at the goal, in this run
    leaving: str | None = None  # the active host of a switch whose result has not been seen
    switches: int = 0
    migration_begun: bool = False
    failure: Stop | None = None

    @property
    def subject(self) -> str | None:
        return self.host if self.step not in ("confirm", "finish") else None

    @property
    def in_hand(self) -> bool:
        """Whether a host may be barred, or the two may differ."""
        return self.status in ("running", "paused")

    @property
    def stops(self) -> list[Stop]:
        return [self.failure] if self.failure and self.status == "paused" else []


@dataclass(frozen=True)
class Seen:
    role: Role
    version: str | None = None
    state_version: str | None = None
    unready: Sequence[Problem] = ()  # its HA software or its view of the shared state
    failing: Sequence[Problem] = ()  # the site's other checks, some of which may need the active host

    @property
    def problems(self) -> list[Problem]:
        return [*self.unready, *self.failing]


@dataclass(frozen=True)
class Outcome:
    problems: Sequence[Problem] = ()
    hosts: Mapping[str, Seen] = field(default_factory=dict)  # this and the rest: from confirm and finish
    endpoint: Sequence[Problem] = ()
    gate: Sequence[Problem] = ()  # Omnia's lock and the artifacts


def resume(state: Oim) -> Oim:
    """Time has passed: look again, and validate again."""
    return state.but(status="running", step="confirm", validated=[], failure=None, without_failover=False)


def turn(state: Oim, goal: Side, manifest: Manifest) -> Oim:
    if goal == "source" and state.migration_begun and manifest.irreversible:
        message = f"The irreversible migration has run, so {manifest.source} cannot read the shared state."
        raise refusal(
            message, "Go on with `oim resume`, or restore the state from a backup by hand.", Stage.ROLLOUT
        )
    return resume(state).but(goal=goal)


def advance(state: Oim, outcome: Outcome, manifest: Manifest) -> Oim:
    if outcome.problems:
        return _failed(state, outcome.problems)
    host = str(state.host)
    match state.step:
        case "confirm":
            return _confirmed(state, outcome, manifest)
        case "bar":
            sound = state.versions.get(host) == manifest.version(state.goal) and host not in state.unsound
            return state.but(step="validate") if sound else _unsound(state).but(step="install")
        case "install":
            return state.but(step="validate")
        case "validate":
            versions = state.versions | {host: manifest.version(state.goal)}
            state = state.but(unsound=_without(state.unsound, host), validated=[*state.validated, host])
            return state.but(step="admit", versions=versions)
        case "admit":
            return state.but(step="confirm", barred=None)
        case "switch":
            return state.but(step="confirm")
        case "migrate":
            return state.but(step="finish")
        case "switch-back":
            state = state.but(active=state.leaving, leaving=None, barred=state.host)
            return _unsound(state).but(status="paused", step="confirm")
        case "finish":
            status = "complete" if state.goal == "target" else "rolled-back"
            return state.but(status=status, state_version=_state_version(outcome) or state.state_version)


def _failed(state: Oim, problems: Sequence[Problem]) -> Oim:
    stop = Stop(step=state.step, subject=state.subject, problems=list(problems))
    if state.step == "switch":
        return state.but(step="confirm", failure=stop)  # what happened decides whether to switch back
    if state.failure:
        stop = stop.but(problems=[*state.failure.problems, *problems])
    return (_unsound(state) if state.step == "validate" else state).but(status="paused", failure=stop)


def _confirmed(state: Oim, seen: Outcome, manifest: Manifest) -> Oim:
    actives = [name for name, host in seen.hosts.items() if host.role == "active"]
    unknown = any(host.role == "unknown" for host in seen.hosts.values())
    if unknown or len(actives) > 1 or not (actives or state.leaving):
        roles = ", ".join(f"{name} is {host.role}" for name, host in seen.hosts.items())
        why = [each for host in seen.hosts.values() for each in host.unready]
        return _failed(state, [Problem(message=f"The roles are unclear: {roles}.", fix=_BY_HAND), *why])
    state = state.but(
        active=actives[0] if actives else None,
        versions={name: host.version for name, host in seen.hosts.items() if host.version},
        state_version=_state_version(seen),
    )
    if state.leaving and state.active == state.host:
        state = state.but(barred=state.leaving)
    if state.active and (unread := [each for each in seen.endpoint if each.pauses]):
        to_be_left = state.goal == "source" and _side(state, state.active, manifest) == "target"
        if not (to_be_left or seen.hosts[state.active].problems):
            return _failed(state, unread)
    if state.leaving:
        if state.active == state.host and not seen.endpoint:
            state = state.but(switches=state.switches + 1, failure=None)
        # `validated` is empty after a resume: that switch may never have begun, so it is tried again.
        elif state.active != state.leaving or state.validated:
            return _switch_back(state, seen, manifest)
        state = state.but(leaving=None)
    if problems := [*seen.gate, *_unsupported(state, seen, manifest)]:
        return _failed(state, problems)
    return _decide(state, seen, manifest)


def _switch_back(state: Oim, seen: Outcome, manifest: Manifest) -> Oim:
    if not state.failure:
        problem = Problem(message=f"{state.host} did not take over the service.", fix="Read its logs.")
        state = state.but(failure=Stop(step="switch", subject=state.host, problems=[problem, *seen.endpoint]))
    if state.active == state.host and (stale := seen.hosts[str(state.leaving)].unready):
        return _failed(state, stale)  # it may lack what the other has written since
    side = _side(state, str(state.leaving), manifest)
    # With no host in service the state may be unreadable; only a migration could have changed it.
    safe = _reads(state, side, manifest) if state.state_version else not manifest.irreversible
    if safe or state.active == state.leaving:
        return state.but(step="switch-back")
    message = f"{state.leaving} cannot take the role back: it may not read the shared state as it now is."
    return _failed(state, [Problem(message=message, fix=f"Mend {state.host}, then resume.")])


def _unsupported(state: Oim, seen: Outcome, manifest: Manifest) -> list[Problem]:
    problems = []
    for name, host in seen.hosts.items():
        sick_active = state.begun and name == state.active and not host.version
        if host.version not in (manifest.source, manifest.target) and not (
            name in state.unsound or sick_active
        ):
            message = (
                f"Its version is {host.version or 'unknown'}; this update starts from {manifest.source}."
            )
            fix = "Use the manifest for that version, or correct oim.version_command."
            problems.append(Problem(message=message, fix=fix, node=name, stage=Stage.ARTIFACT))
    if not _reads(state, state.goal, manifest):
        version = manifest.version(state.goal)
        message = (
            f"Version {version} cannot read the shared state, which is at {state.state_version or 'unknown'}."
        )
        fix = "Choose a path that reads it, or correct oim.state_version_command."
        problems.append(Problem(message=message, fix=fix, stage=Stage.ARTIFACT))
    return problems


def _decide(state: Oim, seen: Outcome, manifest: Manifest) -> Oim:
    active, goal = str(state.active), manifest.version(state.goal)
    (passive,) = (name for name in seen.hosts if name != active)
    sick, unfit = [*seen.hosts[active].problems, *seen.endpoint], seen.hosts[passive].problems
    if not state.begun and (sick or unfit):
        return _failed(state, [*sick, *unfit])
    if unversioned := [active] * (active not in state.versions and active not in state.unsound):
        sick.append(
            Problem(message="Its version cannot be read.", fix="Check oim.version_command.", node=active)
        )
    moves = state.versions.get(active) != goal or active in state.unsound
    switch = state.but(step="switch", host=passive, leaving=active, validated=[passive])
    # Leaving a sick update asks less of the passive, some of whose checks may need the active host.
    remedy = sick and moves and (state.goal == "source" or active in state.unsound)
    restored = state.versions.get(passive) == goal and passive not in state.unsound
    if remedy and restored and not seen.hosts[passive].unready:
        return switch.but(unsound=[*state.unsound, *unversioned])
    # One that is unsound is barred already, so mending it takes no failover away.
    may_bar = not sick or passive in state.unsound or (state.without_failover and not restored)
    if may_bar and passive not in state.validated:
        return state.but(step="bar", host=passive, barred=passive, begun=True)
    if moves and not (sick or unfit):
        return switch
    if sick:
        return _keep_failover(state, passive, sick, seen, manifest)
    if unfit:
        return _failed(state, unfit)
    migration = manifest.migration
    if state.goal == "target" and migration and migration.command and state.state_version != migration.to:
        return state.but(step="migrate", host=active, migration_begun=True)
    return state.but(step="finish")


def _keep_failover(
    state: Oim, passive: str, sick: Sequence[Problem], seen: Outcome, manifest: Manifest
) -> Oim:
    """The active host is sick. Give the HA software its other host back if we can, and pause."""
    could_serve = not seen.hosts[passive].unready and _reads(state, _side(state, passive, manifest), manifest)
    if state.barred == passive and could_serve:
        return state.but(step="admit", host=passive)
    fix = (
        "Mend it, or move the role with the HA software. If the update itself is at fault: `oim rollback`, "
        f"with --without-failover if {passive} must be restored first."
    )
    stop = Problem(
        message="The active host is not healthy, so no host is changed.", fix=fix, node=state.active
    )
    return _failed(state, [stop, *sick, *seen.hosts[passive].problems])


def _side(state: Oim, host: str, manifest: Manifest) -> Side:
    return "target" if state.versions.get(host) == manifest.target else "source"


def _state_version(seen: Outcome) -> str | None:
    active_first = sorted(seen.hosts.values(), key=lambda host: host.role != "active")
    return next((host.state_version for host in active_first if host.state_version), None)


def _reads(state: Oim, side: Side, manifest: Manifest) -> bool:
    return bool(manifest.state and state.state_version in manifest.state.reads(side))


def _unsound(state: Oim) -> Oim:
    host = str(state.host)
    return state.but(
        unsound=[*_without(state.unsound, host), host], validated=_without(state.validated, host)
    )


def _without(hosts: list[str], host: str) -> list[str]:
    return [each for each in hosts if each != host]
