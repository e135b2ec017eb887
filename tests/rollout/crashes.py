"""What both stateful tests share: the real engine and journal format, with a fault at any step."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from omnia_guest.core.findings import Failure, Finding, Stage
from omnia_guest.rollout.session import drive
from omnia_guest.rollout.state import journal

# "half" does part of the step's work. "torn" is a kill while the step's intent is being written.
KINDS = ("torn", "kill before", "kill half", "kill after", "fail before", "fail half", "fail after")
EMPTY = journal.Rollout(
    **dict.fromkeys(("id", "name", "source", "target", "manifest_file", "manifest_sha256", "bundle"), "x"),
    started=datetime(2026, 1, 1, tzinfo=UTC),
)


class Killed(BaseException):
    pass


def faults(places):
    """A seeded generator spreads them evenly, where drawing each would favour the first steps."""

    def chosen(random):
        return {
            place: random.choice(KINDS) for place in random.sample(places, random.choice((0, 1, 2, 3, 5)))
        }

    return st.randoms(use_true_random=True).map(chosen)


class Crashing(RuleBasedStateMachine):
    part = outcome = None
    met: ClassVar = Counter()
    pinned: ClassVar = {}

    def __init__(self):
        super().__init__()
        self.text, self.state, self.faults = "", None, {}
        self.met["runs"] += 1

    def run(self, order, faults=None):
        """One command: read the journal, apply the operator's order, and drive until a pause or a kill."""
        try:
            state = order(self.state)
        except Failure:
            return
        self.faults = {} if faults is None else faults | self.pinned
        saved = None if self.state is None else EMPTY.but(**{self.part: self.state})

        def save(state):
            nonlocal saved
            now = EMPTY.but(**{self.part: state})
            line = journal.entry(saved, now, "intent")
            if state.status == "running" and self.fault(state, "torn"):
                self.text += line[: len(line) // 2]
                raise Killed
            saved, self.text = now, self.text + line

        def act(state):
            assert getattr(saved, self.part) is state, "the intent must be on disk first"
            assert len(self.text) < 1_000_000, "the machine is going round in circles"
            how, _, when = (self.fault(state, *KINDS[1:]) or "").partition(" ")
            outcome = None if when == "before" else self.act(state, half=when == "half")
            if how == "kill":
                raise Killed
            return self.failed(state, outcome) if how else outcome

        with suppress(Killed):
            drive(state, save, act, self.advance, self.outcome)
        replayed = journal.replay(self.text, "journal")
        self.text, self.state = (
            (replayed.text, getattr(replayed.rollout, self.part)) if replayed else ("", None)
        )
        assert self.state == (saved and getattr(saved, self.part))

    def fault(self, state, *kinds):
        if self.faults.get(place := self.place(state)) not in kinds:
            return None
        self.met[place, self.faults[place]] += 1
        return self.faults.pop(place)

    def failed(self, state, outcome):
        raise Failure(Finding(Stage.ROLLOUT, "It failed.", "None."))


def explore(machine, runs, places=()):
    """With `places`, each of them must meet each kind of fault. What chance missed gets further runs."""

    def run(count, pinned):
        Crashing.pinned = pinned
        # Faults come from a seed, which cannot be shrunk.
        limits = settings(max_examples=count, stateful_step_count=10, phases=[Phase.generate])
        run_state_machine_as_test(machine, settings=limits)

    def missed(kind):
        return [place for place in places if not Crashing.met[place, kind]]

    Crashing.met.clear()
    run(runs, {})
    for kind in KINDS:
        for place in missed(kind):
            for count in (15, 200):
                if place in missed(kind):
                    run(count, {place: kind})
        assert not missed(kind), kind
    made = Crashing.met.pop("runs")
    assert made >= runs
    print(f"{machine.__name__}: {made} runs, {Crashing.met.total()} faults in {len(Crashing.met)} ways.")
