"""One Scalable Unit at a time: gate, drain, wait, recheck, update, reboot, validate, test, release.

A rollback takes the same steps towards the source. Every step may be repeated, so a run that was killed
resumes at the step whose intent is in the journal. Each update and each batch of reboots follows a recheck.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from ..update.manifest import Side
from .common import Problem, State, Status, Stop

Step = Literal[
    "gate", "drain", "wait", "recheck", "update", "reboot", "validate", "test", "release", "finish"
]
UnitStatus = Literal["pending", "changing", "done", "rolled-back", "rollback-failed"]
_CHANGING: tuple[Step, ...] = ("update", "reboot", "validate", "test")


class Assignment(State):
    kernel: str
    initrd: str
    params: str


class Compute(State):
    status: Status = "running"
    goal: Side = "target"  # where the queue's units are headed
    heading: Side = "target"  # where the current unit is: after a failure, to the source whatever the goal
    units: dict[str, UnitStatus]
    queue: list[str] = Field(default_factory=list)  # the first is the current unit
    step: Step = "gate"
    holding: bool = False  # the current unit may have nodes that we drained
    once_idle: Step = "recheck"
    once_checked: Step | None = None  # what a recheck is for, once the unit has been changed
    to_reboot: dict[str, str] = Field(
        default_factory=dict
    )  # boot ids from after the assignment; "" if unknown
    prior: dict[str, Assignment] = Field(
        default_factory=dict
    )  # each node's live assignment before the update
    invalid_before: list[str] = Field(default_factory=list)  # Slurm refused them before this unit's change
    cloud_init_before: dict[str, str] = Field(default_factory=dict)  # its status before the update
    # Ordered to reboot and not seen since, with their boot ids from before. Only these may show a new key.
    rebooting: dict[str, str] = Field(default_factory=dict)
    host_keys: dict[str, str] = Field(default_factory=dict)  # those accepted, as lines of known_hosts
    left_out: dict[str, str] = Field(default_factory=dict)  # they stay drained, for these reasons
    spent: list[str] = Field(default_factory=list)  # of those, the ones that the failure budget paid for
    readmitted: dict[str, str] = Field(default_factory=dict)  # no longer left out, but not validated yet
    stop_after: str | None = None
    failure: Stop | None = None
    rollback_failure: Stop | None = None

    @property
    def unit(self) -> str | None:
        return self.queue[0] if self.queue else None

    @property
    def subject(self) -> str | None:
        return self.unit

    @property
    def in_hand(self) -> bool:
        """Whether hosts are out of service for this rollout."""
        return self.holding

    @property
    def touched(self) -> bool:
        return bool(self.queue) and self.units[self.queue[0]] in ("changing", "rollback-failed")

    @property
    def stops(self) -> list[Stop]:
        """Why the last run did not do what it was asked, if so."""
        stops = [self.failure if self.goal == "target" else None, self.rollback_failure]
        return [stop for stop in stops if stop and self.status == "paused"]

    def named(self, *statuses: UnitStatus) -> list[str]:
        return [name for name, status in self.units.items() if status in statuses]


@dataclass(frozen=True)
class Rules:
    members: Mapping[str, Sequence[str]]  # in rollout order
    failure_budget: int = 0
    reboot_batch: int = 32


@dataclass(frozen=True)
class Outcome:
    problems: Sequence[Problem] = ()
    idle: bool = False  # from drain: no job is left
    prior: Mapping[str, Assignment] = field(default_factory=dict)  # from recheck
    boot_ids: Mapping[str, str] = field(default_factory=dict)  # from update: the nodes that need a reboot
    invalid: Collection[str] = ()  # from recheck: the nodes whose registration Slurm refuses
    cloud_init: Mapping[str, str] = field(default_factory=dict)  # from recheck: its status
    returned: Mapping[str, str] = field(default_factory=dict)  # from a reboot: the new host key, or ""


def working_nodes(state: Compute, rules: Rules) -> list[str]:
    return (
        [node for node in rules.members[state.queue[0]] if node not in state.left_out] if state.queue else []
    )


def batch(state: Compute, rules: Rules) -> list[str]:
    return [node for node in working_nodes(state, rules) if node in state.to_reboot][: rules.reboot_batch]


def advance(state: Compute, outcome: Outcome, rules: Rules) -> Compute:
    rebooted = set(batch(state, rules)) if state.step == "reboot" else set()
    state = _returned(state, outcome.returned)
    if outcome.problems:
        if not (spared := _spend_budget(state, outcome.problems, rules)):
            return _failed(state, list(outcome.problems), rules)
        state = spared
    match state.step:
        case "gate":
            return state.but(step="drain", holding=True, once_idle="recheck")
        case "drain":
            return _checked(state, state.once_idle) if outcome.idle else state.but(step="wait")
        case "wait":
            return _checked(state, state.once_idle)
        case "recheck" if state.once_checked:
            return _ordered(state.but(step=state.once_checked, once_checked=None), rules)
        case "recheck":
            state = state.but(invalid_before=sorted(outcome.invalid))
            # The first record stands: on a repeat, the live assignment is already ours.
            state = state.but(cloud_init_before={**outcome.cloud_init, **state.cloud_init_before})
            return marked(state, "changing").but(step="update", prior={**outcome.prior, **state.prior})
        case "update" | "reboot":
            boot_ids = outcome.boot_ids if state.step == "update" else state.to_reboot
            state = state.but(to_reboot={node: was for node, was in boot_ids.items() if node not in rebooted})
            return _checked(state, "reboot" if batch(state, rules) else "validate")
        case "validate":
            return state.but(step="test")
        case "test":
            return state.but(step="release")
        case "release":
            return _released(state, rules)
        case "finish":
            return state.but(status="complete")


def _returned(state: Compute, keys: Mapping[str, str]) -> Compute:
    """Whatever else the step showed, these need no other reboot, and may show no other key."""
    done = {(node, was) for node, was in state.rebooting.items() if was and node in keys}
    return state.but(
        to_reboot=dict(each for each in state.to_reboot.items() if each not in done),
        rebooting={node: was for node, was in state.rebooting.items() if node not in keys},
        host_keys=state.host_keys | {node: key for node, key in keys.items() if key},
    )


def _checked(state: Compute, step: Step) -> Compute:
    if step in ("update", "reboot"):
        return state.but(step="recheck", once_checked=step)
    return state.but(step=step, once_checked=None)


def _ordered(state: Compute, rules: Rules) -> Compute:
    """The intent of a reboot names its nodes."""
    nodes = batch(state, rules) if state.step == "reboot" else []
    return state.but(rebooting=state.rebooting | {node: state.to_reboot[node] for node in nodes})


def marked(state: Compute, status: UnitStatus) -> Compute:
    return state.but(units={**state.units, state.queue[0]: status})


def next_unit(state: Compute, queue: list[str]) -> Compute:
    state = state.but(queue=queue, heading=state.goal, step="gate", holding=False, to_reboot={})
    state = state.but(once_checked=None, rebooting={})
    if queue:
        return state
    if state.goal == "source":
        return state.but(status="paused" if state.named("done") else "rolled-back")
    return state.but(step="finish")


def _of_nodes(state: Compute, problems: Sequence[Problem], rules: Rules) -> bool:
    """A rollback needs the same tools and services, so it is no answer to a failure of those."""
    nodes = set(working_nodes(state, rules))
    return all(each.node in nodes and not each.pauses for each in problems)


def _spend_budget(state: Compute, problems: Sequence[Problem], rules: Rules) -> Compute | None:
    """Leave the failed nodes out, if every problem is one node's and the budget covers them all."""
    if state.step in ("drain", "wait", "release") or not _of_nodes(state, problems, rules):
        return None
    lost = {str(each.node): f"failed at {state.step}: {each.message}" for each in reversed(problems)}
    if len(state.spent) + len(lost) > rules.failure_budget:
        return None
    return state.but(left_out=state.left_out | lost, spent=[*state.spent, *lost])


def _failed(state: Compute, problems: list[Problem], rules: Rules) -> Compute:
    stop = Stop(step=state.step, subject=state.unit, problems=problems)
    change_failed = state.step in _CHANGING and _of_nodes(state, problems, rules)
    if state.heading == "source":
        state = marked(state, "rollback-failed") if change_failed else state
        return state.but(status="paused", rollback_failure=stop)
    if change_failed:
        # Through drain again: a test job that broke off may have left its reservation.
        return state.but(failure=stop, heading="source", step="drain", once_idle="update")
    return state.but(status="paused", failure=stop)


def _released(state: Compute, rules: Rules) -> Compute:
    unit, *rest = state.queue
    if state.touched:
        members = set(rules.members[unit])
        state = marked(state, "done" if state.heading == "target" else "rolled-back")
        state = state.but(readmitted={k: v for k, v in state.readmitted.items() if k not in members})
        for record in ("prior", "cloud_init_before") if state.heading == "source" else ():
            state = state.but(
                **{record: {k: v for k, v in getattr(state, record).items() if k not in members}}
            )
    if state.heading != state.goal:
        return next_unit(state, state.queue).but(status="paused")
    if state.goal == "target" and unit == state.stop_after and rest:
        return next_unit(state, rest).but(status="paused", stop_after=None)
    return next_unit(state, rest)
