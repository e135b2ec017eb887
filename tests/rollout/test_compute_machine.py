"""The compute machine against a model of a cluster, with kills and failures at every step."""

from dataclasses import dataclass
from typing import get_args

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule
from omnia_guest.rollout.machines import compute
from omnia_guest.rollout.machines import compute_orders as orders
from omnia_guest.rollout.machines.common import Problem

from tests.rollout.crashes import Crashing, explore, faults

MEMBERS = {"SU1": ["a1", "a2"], "SU2": ["b1", "b2", "b3"], "SU10": ["c1"]}
UNIT_OF = {node: unit for unit, nodes in MEMBERS.items() for node in nodes}
DISKLESS = {"b1", "b2", "b3", "a2"}
PLACES = [(side, step) for side in ("target", "source") for step in get_args(compute.Step)]
PLACES.remove(("source", "finish"))
NODE, UNITS = st.sampled_from(sorted(UNIT_OF)), st.sets(st.sampled_from(list(MEMBERS)))
started = precondition(lambda self: self.state)


@dataclass
class Node:
    runs: str = "source"
    assigned: str = "source"
    boots: int = 0
    checked: bool = True
    tested: bool = True
    drain: str | None = None  # "ours" or "theirs"
    reserved: bool = False
    busy: bool = True
    undrained_by_hand: bool = False

    @property
    def takes_work(self):
        return not (self.drain or self.reserved)


class ComputeRuns(Crashing):
    part, outcome = "compute", compute.Outcome

    @initialize(
        budget=st.integers(0, 2),
        theirs=st.sets(NODE, max_size=1),
        faults=faults(PLACES),
        coins=st.tuples(st.booleans(), st.booleans()),
    )
    def start(self, budget, theirs, faults, coins):
        self.one_node_fails, self.ends_with_rollback = coins
        self.rules = compute.Rules(MEMBERS, failure_budget=budget, reboot_batch=2)
        self.nodes = {name: Node(drain="theirs" if name in theirs else None) for name in UNIT_OF}
        self.theirs, self.finished = theirs, set()
        self.site_sick, self.sickens_at = False, None
        self.run(lambda _: orders.start(self.rules), faults)

    @rule(faults=faults(PLACES), again=UNITS, stop_after=st.sampled_from([None, *MEMBERS]))
    def resume(self, faults, again, stop_after):
        self.finished -= again
        self.run(lambda state: self.resumed(state, again, stop_after), faults)

    @started
    @rule(faults=faults(PLACES), units=UNITS)
    def rollback(self, faults, units):
        self.finished -= units
        self.run(lambda state: orders.rollback(state, self.rules, units), faults)

    @started
    @rule(faults=faults(PLACES))
    def upgrade_again(self, faults):
        self.run(lambda state: orders.turn_forward(state, self.rules), faults)

    @started
    @rule(faults=faults(PLACES), node=NODE)
    def exclude_or_include(self, faults, node):
        order = orders.include if node in self.state.left_out else orders.exclude
        self.finished.discard(UNIT_OF[node])
        self.run(lambda state: order(self.resumed(state, [UNIT_OF[node]]), self.rules, [node]), faults)

    @rule(name=NODE)
    def someone_undrains_a_node(self, name):
        node = self.nodes[name]
        if node.drain == "ours" and name not in self.state.left_out | self.state.readmitted:
            node.drain, node.undrained_by_hand, node.busy = None, True, not node.reserved

    @started
    @rule(step=st.sampled_from(get_args(compute.Step)), back=st.booleans())
    def the_oim_falls_sick_for_a_run(self, step, back):
        self.sickens_at = step
        self.run(lambda state: orders.rollback(state, self.rules) if back else self.resumed(state))
        self.site_sick, self.sickens_at = False, None

    def run(self, order, faults=None):
        self.last, self.validated = None, set()  # what an earlier run saw does not count
        super().run(order, faults)

    def resumed(self, state, again=(), stop_after=None):
        return orders.resume(state, self.rules, again, stop_after) if state else orders.start(self.rules)

    def place(self, state):
        return state.heading, state.step

    def advance(self, state, outcome):
        after = compute.advance(state, outcome, self.rules)
        assert len(after.spent) <= self.rules.failure_budget
        if outcome.problems and after.left_out == state.left_out:
            assert after.unit == state.unit, "a failure never leads on to the next SU"
        if any(each.node is None for each in outcome.problems):
            assert (after.status, after.heading, after.left_out) == (
                "paused",
                state.heading,
                state.left_out,
            ), "only a node's fault rolls back, or leaves a node out"
            assert after.units == state.units
        if after.step == "reboot" and after.status == "running":
            assert set(compute.batch(after, self.rules)) <= after.rebooting.keys()
        assert {UNIT_OF[node] for node in after.rebooting} <= {after.unit}, "no other may show a new key"
        assert state.step == "recheck" or after.rebooting.keys() <= state.rebooting.keys()
        if state.heading != state.goal:
            assert after.status == "paused" or after.heading == "source", "a failed SU pauses the rollout"
        return after

    def failed(self, state, outcome):
        nodes = (
            compute.batch(state, self.rules)
            if state.step == "reboot"
            else compute.working_nodes(state, self.rules)
        )
        if not (outcome and nodes and self.whole and self.one_node_fails):
            return super().failed(state, outcome)
        if state.step in ("update", "reboot", "validate"):
            self.nodes[nodes[0]].checked = False
        if state.step == "test":
            self.nodes[nodes[0]].tested = False
        return compute.Outcome(
            **vars(outcome) | {"problems": [Problem(message="Dead.", fix="None.", node=nodes[0])]}
        )

    def act(self, state, half):
        names = (
            compute.batch(state, self.rules)
            if state.step == "reboot"
            else compute.working_nodes(state, self.rules)
        )
        nodes = {name: self.nodes[name] for name in (names[:1] if half else names)}
        self.whole, last, self.last = not half, self.last, state.step
        if state.step in ("gate", "recheck") and self.site_sick:
            self.last = None
            return compute.Outcome([Problem(message="The OIM is sick.", fix="None.")])
        assert state.step not in ("update", "reboot") or last == "recheck", "a change follows a fresh look"
        self.site_sick |= state.step == self.sickens_at
        if state.step == "validate":
            self.validated.add(state.unit)
        if state.step == "release" and state.touched:
            assert state.unit in self.validated, "a changed SU is released only by the run that validated it"
        if state.step in ("drain", "release"):
            for name in state.left_out.keys() & set(MEMBERS[state.unit]):
                self.nodes[name].drain, self.nodes[name].reserved = self.nodes[name].drain or "ours", False
        if state.step in ("update", "reboot"):
            self.may_change(state, nodes)
        problems = []
        for name, node in nodes.items():
            if not self.step(state, name, node, half):
                problems.append(Problem(message="Not as it should be.", fix="None.", node=name))
        self.safe()
        boot_ids = {name: str(node.boots) for name, node in nodes.items() if name in DISKLESS}
        return compute.Outcome(
            problems, idle=not any(node.busy for node in nodes.values()), boot_ids=boot_ids
        )

    def step(self, state, name, node, half):
        match state.step:
            case "drain":
                node.drain, node.reserved = node.drain or "ours", False
            case "wait":
                node.busy = False
            case "update":
                node.assigned, node.checked, node.tested, node.undrained_by_hand = (
                    state.heading,
                    False,
                    False,
                    False,
                )
                node.runs = node.runs if name in DISKLESS else "broken" if half else state.heading
            case "reboot" if str(node.boots) == state.to_reboot[name]:
                node.runs, node.boots = node.assigned, node.boots + 1
            case "validate":
                node.checked = node.runs == state.heading
                return node.checked
            case "test" if half and node.drain == "ours":
                node.drain, node.reserved = None, True
            case "test":
                node.tested = True
            case "release" if node.drain == "ours":
                node.drain, node.busy = None, True
        return True

    def may_change(self, state, nodes):
        assert all(node.drain and not node.busy for node in nodes.values()), "only drained, idle nodes change"
        assert state.step != "reboot" or len(nodes) <= self.rules.reboot_batch
        assert state.unit not in self.finished, "a finished SU is repeated only when selected"

    @invariant()
    def safe(self):
        for name, node in self.nodes.items():
            if node.takes_work and not node.undrained_by_hand:
                assert node.checked and node.tested and node.runs == node.assigned, (
                    f"{name} serves unvalidated"
                )
        assert all(self.nodes[name].drain == "theirs" for name in self.theirs)

    @started
    @invariant()
    def the_journal_tells_the_truth(self):
        state = self.state
        self.finished = set(state.named("done")) - set(state.queue)
        for name, node in self.nodes.items():
            unit = UNIT_OF[name]
            if name in state.left_out | state.readmitted or (state.holding and unit == state.unit):
                continue
            assert node.takes_work or name in self.theirs, "only the SU in hand is out of service"
            assert node.runs == ("target" if state.units[unit] == "done" else "source")

    def teardown(self):
        """From any state, orders that meet no fault reach an end."""
        if not self.state:
            return
        self.finished = set()
        if self.ends_with_rollback:
            self.run(lambda state: orders.rollback(state, self.rules, MEMBERS))
            assert self.state.status == "rolled-back"
        else:
            for _ in range(5):
                self.run(self.resumed if self.state.status != "complete" else lambda state: state)
                if self.state.status == "complete":
                    break
            assert self.state.named("done") == list(MEMBERS)
        self.safe()
        self.the_journal_tells_the_truth()
        assert not self.state.holding


def test_invariants_hold():
    explore(ComputeRuns, 40)


@pytest.mark.slow
@pytest.mark.rollout
def test_invariants_hold_over_a_thousand_runs_with_every_fault_at_every_step():
    explore(ComputeRuns, 1000, PLACES)
