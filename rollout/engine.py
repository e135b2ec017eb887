"""Drive a machine: write the intent, act, and hand the outcome back."""

from collections.abc import Callable
from typing import TypeVar

from ..core.findings import Failure
from .machines import compute, oim
from .machines.common import Problem, problems_of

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
