"""The OIM machine against a model of a pair, with kills, failures and failovers at every step."""

from dataclasses import dataclass
from typing import get_args

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule
from omnia_guest.rollout.machines import oim
from omnia_guest.rollout.machines.common import Problem
from omnia_guest.rollout.update.manifest import Manifest

from tests.rollout.crashes import Crashing, explore, faults

PLACES = [(side, step) for side in ("target", "source") for step in get_args(oim.Step)]
PLACES.remove(("source", "migrate"))
STATES = [
    {"source_reads": [1], "target_reads": [1]},
    {"source_reads": [1, 2], "target_reads": [1, 2], "migration": {"to": 2, "command": "migrate"}},
    {
        "source_reads": [1],
        "target_reads": [1, 2],
        "migration": {"to": 2, "command": "migrate", "irreversible": True},
    },
    {"source_reads": [1], "target_reads": [1, 2], "migration": {"to": 2, "irreversible": True}},
]
BAD = [Problem(message="Not as it should be.", fix="None.")]
started = precondition(lambda self: self.state)


@dataclass
class Host:
    version: str = "source"
    validated: bool = True
    barred: bool = False


class OimRuns(Crashing):
    part, outcome = "oim", oim.Outcome

    @initialize(
        shared=st.sampled_from(STATES), faults=faults(PLACES), back=st.booleans(), refuses=st.booleans()
    )
    def start(self, shared, faults, back, refuses):
        self.manifest = Manifest(name="x", source="source", target="target", state=shared)
        self.hosts, self.active, self.shared = {"a": Host(), "b": Host()}, "a", "1"
        self.sick, self.stale, self.sickens_at, self.looked = None, None, None, None
        self.unclear, self.ends_with_rollback = None, back
        self.resume(faults, refuses)

    @rule(faults=faults(PLACES), refuses=st.booleans())
    def resume(self, faults, refuses):
        self.refuses = refuses  # the next host to be switched to fails to start the service
        self.run(lambda state: oim.resume(state) if state else oim.Oim(), faults)

    @started
    @rule(faults=faults(PLACES), goal=st.sampled_from(["source", "source", "target"]), refuses=st.booleans())
    def turn(self, faults, goal, refuses):
        self.refuses = refuses
        self.run(lambda state: oim.turn(state, goal, self.manifest), faults)

    @started
    @rule(role=st.sampled_from(["active", "unknown"]))
    def resume_while_the_roles_are_unclear(self, role):
        self.unclear = role
        self.run(oim.resume)
        assert self.state.status == "paused"
        self.unclear = None

    @started
    @rule(
        step=st.sampled_from(get_args(oim.Step)),
        who=st.sampled_from(["a", "b"]),
        how=st.sampled_from(["sick", "stale"]),
        goal=st.sampled_from(["source", "target"]),
    )
    def a_host_falls_sick_for_a_run(self, step, who, how, goal):
        self.sickens_at = step, how, who
        self.run(lambda state: oim.turn(state, goal, self.manifest))
        self.sick = self.stale = self.sickens_at = None

    def run(self, order, faults=None):
        self.looked = None  # what an earlier run saw does not count
        super().run(order, faults)

    def relies_on_sound_things(self, state):
        """`looked` has the hosts that were sick or stale at this run's last look."""
        ill, host = self.looked, self.hosts.get(state.host)
        assert ill is not None, "no change without a look"
        match state.step:
            case "bar":
                assert host.barred or state.host in state.unsound or self.active not in ill, "failover stays"
            case "switch":
                assert ill.get(state.host) != "stale" and (state.host not in ill or self.active in ill)
                assert not ill or state.goal == "source" or self.active in state.unsound
            case "switch-back":
                assert self.active != state.host or ill.get(state.leaving) != "stale"
            case "migrate":
                assert not ill

    @rule()
    def unplanned_failover(self):
        if self.active and not self.hosts[other := self.other(self.active)].barred and self.reads(other):
            self.activate(other)

    def other(self, name):
        return "b" if name == "a" else "a"

    def reads(self, name):
        return self.shared in self.manifest.state.reads(self.hosts[name].version)

    def activate(self, name):
        host = self.hosts[name]
        assert host.validated and self.reads(name), (
            "only a validated host that reads the state takes the role"
        )
        self.active, migration = name, self.manifest.migration
        if host.version == "target" and migration and not migration.command:
            self.shared = migration.to

    def place(self, state):
        return state.goal, state.step

    def advance(self, state, outcome):
        return oim.advance(state, outcome, self.manifest)

    def act(self, state, half):
        assert state.step == "confirm" or not self.unclear, "nothing is done while the roles are unclear"
        host = self.hosts.get(state.host)
        if self.sickens_at and self.sickens_at[0] == state.step:
            setattr(self, *self.sickens_at[1:])
        if state.step != "confirm":
            self.relies_on_sound_things(state)
        match state.step:
            case "bar":
                assert state.host != self.active
                host.barred = True
            case "install":
                assert host.barred and state.host != self.active, "only a barred passive host changes"
                host.version, host.validated = "broken" if half else state.goal, False
            case "validate" if not half:
                host.validated = host.version == state.goal and self.reads(state.host)
                return oim.Outcome([] if host.validated else BAD)
            case "admit":
                assert host.validated
                host.barred = False
            case "switch" | "switch-back":
                return self.switch(state.host if state.step == "switch" else state.leaving, half)
            case "migrate":
                assert {each.version for each in self.hosts.values()} == {"target"}
                self.shared = self.shared if half else self.manifest.migration.to
            case "confirm" | "finish":
                return self.seen()
        return oim.Outcome()

    def switch(self, name, half):
        self.hosts[name].barred = False
        if name != self.active and (half or self.refuses):
            self.active, self.refuses = None, False
            return oim.Outcome(BAD)
        self.activate(name)
        self.hosts[self.other(name)].barred = True
        return oim.Outcome()

    def seen(self):
        self.looked = {name: how for how in ("sick", "stale") if (name := getattr(self, how))}
        hosts = {
            name: oim.Seen(
                self.unclear or ("active" if name == self.active else "passive"),
                host.version,
                self.shared,
                unready=BAD if name == self.stale else [],
                failing=BAD if name == self.sick else [],
            )
            for name, host in self.hosts.items()
        }
        return oim.Outcome(hosts=hosts, endpoint=[] if self.active not in (None, self.sick) else BAD)

    @started
    @invariant()
    def safe(self):
        state = self.state
        assert all(host.validated or host.barred for host in self.hosts.values())
        if self.active:
            assert self.hosts[self.active].validated and self.reads(self.active)
        else:
            assert state.leaving, "no host serves only while a switch is unresolved"
        if state.status in ("complete", "rolled-back"):
            assert all(host == Host(state.goal) for host in self.hosts.values()) and self.active

    def teardown(self):
        """From any state, orders that meet no fault reach an end."""
        if not self.state:
            return
        blocked = self.manifest.irreversible and (self.state.migration_begun or self.shared == "2")
        goal = "source" if self.ends_with_rollback and not blocked else "target"
        self.refuses = False
        for _ in range(2):  # the first may end in the pause after a switch back
            self.run(lambda state: oim.turn(state, goal, self.manifest))
        assert (self.state.goal, self.state.in_hand) == (goal, False), self.state
        self.safe()


def test_invariants_hold():
    explore(OimRuns, 40)


@pytest.mark.slow
@pytest.mark.rollout
def test_invariants_hold_over_a_thousand_runs_with_every_fault_at_every_step():
    explore(OimRuns, 1000, PLACES)
