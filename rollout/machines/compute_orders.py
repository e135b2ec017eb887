"""What an operator can ask of the compute machine."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from ...core.findings import Stage
from .common import refusal
from .compute import Compute, Rules, UnitStatus, batch, marked, next_unit


def start(rules: Rules, stop_after: str | None = None) -> Compute:
    return resume(Compute(units=dict.fromkeys(rules.members, "pending")), rules, stop_after=stop_after)


def resume(
    state: Compute, rules: Rules, again: Collection[str] = (), stop_after: str | None = None
) -> Compute:
    """Go on with what was under way. A finished unit is repeated only if it is in `again`."""
    _known(state, [*again, *filter(None, [stop_after])])
    going_back = bool(state.queue) and state.goal == "source"
    if going_back and again:
        raise refusal("A rollback is under way.", "Resume without --unit to finish it first.")
    state = _with_its_reboots(state, rules)
    state = state.but(status="running", rollback_failure=None, stop_after=stop_after or state.stop_after)
    if going_back:
        return _carry_on(state) if state.holding else state
    wanted = {*again, *state.queue, *state.named("pending", "rolled-back")}
    queue = [name for name in rules.members if name in wanted]
    if not state.holding:
        return next_unit(state.but(goal="target", failure=None), queue)
    state = state.but(queue=list(dict.fromkeys([state.queue[0], *queue])))
    return _carry_on(state.but(failure=None) if state.heading == "target" else state)


def turn_forward(state: Compute, rules: Rules, stop_after: str | None = None) -> Compute:
    """Upgrade again after a rollback, or instead of one that is stopped at its gate."""
    if state.goal == "target" or state.holding:
        fix = "Use `omnia-rollout compute resume`, `compute rollback` or `accept`."
        raise refusal(f"This compute rollout has started already, and is {state.status}.", fix, Stage.ROLLOUT)
    return resume(state.but(queue=[]), rules, stop_after=stop_after)


def rollback(state: Compute, rules: Rules, units: Collection[str] = ()) -> Compute:
    """Take back the unit in hand, then the finished ones among `units`, last first."""
    _known(state, units)
    state = _with_its_reboots(state, rules)
    queue = [name for name in reversed(list(rules.members)) if name in units and state.units[name] == "done"]
    # A node that was taken back in has not been validated, so no rollback may release it.
    state = state.but(left_out=state.left_out | state.readmitted, readmitted={})
    state = state.but(status="running", goal="source", rollback_failure=None, stop_after=None)
    if not state.holding:
        return next_unit(state, queue)
    current = state.queue[0]
    step = "drain" if state.touched else "gate" if current in queue else "release"
    state = state.but(
        queue=list(dict.fromkeys([current, *queue])), heading="source", step=step, once_idle="update"
    )
    return marked(state, "changing") if state.touched else state


def exclude(state: Compute, rules: Rules, nodes: Iterable[str]) -> Compute:
    """Leave nodes out. Apply it after `resume` or `rollback`, which say which units are still to come."""
    coming = {node for unit in state.queue for node in rules.members[unit]}
    added = dict.fromkeys(nodes, "excluded by the operator")
    if strangers := sorted(added.keys() - coming - state.left_out.keys()):
        fix = "Check the name. To exclude a node of a finished SU, select that SU with --unit."
        raise refusal(f"Not in an SU that is still to be worked on: {', '.join(strangers)}.", fix)
    readmitted = {node: why for node, why in state.readmitted.items() if node not in added}
    return state.but(left_out=added | state.left_out, readmitted=readmitted)


def include(state: Compute, rules: Rules, nodes: Collection[str]) -> Compute:
    """Take nodes back in. They must go through their unit's steps from the gate on."""
    from_gate = state.queue if state.step == "gate" else state.queue[1:]
    coming = {node for unit in from_gate for node in rules.members[unit]}
    if strangers := sorted(node for node in nodes if node not in coming or node not in state.left_out):
        fix = "Name a node that `status` lists as left out, and its finished SU with --unit."
        raise refusal(f"Cannot take back in: {', '.join(strangers)}.", fix)
    return state.but(
        left_out={node: why for node, why in state.left_out.items() if node not in nodes},
        spent=[node for node in state.spent if node not in nodes],
        readmitted=state.readmitted | {node: state.left_out[node] for node in nodes},
    )


def replan(state: Compute, old: Rules, new: Rules, again: Collection[str] = ()) -> Compute:
    """Adopt a changed topology. What was done stays done, node by node."""
    held = state.unit if state.holding else None
    if held and set(old.members[held]) != set(new.members.get(held, ())):
        fix = "Run `compute rollback` to return it to service first, or undo that part of the change."
        raise refusal(f"The members of {held} changed while it is being worked on.", fix, Stage.ROLLOUT)
    if state.queue and state.goal == "source":
        raise refusal(
            "A rollback is under way.", "It keeps the journal's SUs: resume it as it is.", Stage.ROLLOUT
        )
    done = {node for unit in state.named("done") for node in old.members[unit]}
    units = {name: _carried_over(name, state, new.members, done, again) for name in new.members}
    stop_after = state.stop_after if state.stop_after in units else None
    return state.but(units=units, queue=[held] if held else [], stop_after=stop_after)


def _carried_over(
    name: str, state: Compute, members: Mapping[str, Sequence[str]], done: set[str], again: Collection[str]
) -> UnitStatus:
    if state.holding and name == state.unit:
        return state.units[name]
    finished = [node in done for node in members[name]]
    if any(finished) and not all(finished) and name not in again:
        message = f"{name} now holds both updated nodes and others."
        raise refusal(message, f"Add --unit {name} to work on all of it again.", Stage.ROLLOUT)
    if any(finished):
        return "done"
    return "rolled-back" if state.units.get(name) == "rolled-back" else "pending"


def _with_its_reboots(state: Compute, rules: Rules) -> Compute:
    """An earlier version's journal does not name the nodes that it ordered to reboot."""
    if state.step != "reboot" or state.rebooting or state.host_keys:
        return state
    return state.but(rebooting={node: state.to_reboot[node] for node in batch(state, rules)})


def _carry_on(state: Compute) -> Compute:
    """Time has passed: a node may have been undrained, and a validation no longer counts."""
    if not state.touched:
        return state if state.step == "release" else state.but(step="gate")
    if state.units[state.queue[0]] == "rollback-failed":
        return marked(state, "changing").but(step="drain", once_idle="update")
    goes_on = {
        **dict.fromkeys(("drain", "wait"), state.once_idle),
        "recheck": state.once_checked or "recheck",
    }.get(state.step, state.step)
    return state.but(step="drain", once_idle="validate" if goes_on in ("test", "release") else goes_on)


def _known(state: Compute, names: Iterable[str]) -> None:
    for name in names:
        if name not in state.units:
            raise refusal(f"{name} is not an SU of this rollout.", "`omnia-rollout plan` lists them.")
