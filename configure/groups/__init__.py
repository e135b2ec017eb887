"""What a functional group supplies. Each is a module here, with the group's name, that holds its `GROUP`."""

from __future__ import annotations

import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ...core import events
from ...core.findings import Finding

if TYPE_CHECKING:  # `seed` asks for the names, and needs no SSH
    from ..guests.guest import Guest
    from ..guests.run import Run

_Plan = TypeVar("_Plan")


@dataclass(frozen=True)
class Phase(Generic[_Plan]):
    title: str
    work: Callable[[Run, _Plan], Awaitable[object]]
    needed: Callable[[Run, _Plan], object] = lambda run, plan: True
    long: bool = False  # shown as a step of its own; the others show only as the changes that they make


@dataclass(frozen=True)
class Group(Generic[_Plan]):
    session: Callable[[Run, bool], AbstractAsyncContextManager[None]]  # true: with the nodes' locks
    check_guests: Callable[[Run], Awaitable[None]]
    mend_checks: Callable[[Run], Awaitable[None]]  # what `configure` may do about a failed check
    plan: Callable[[Run], Awaitable[_Plan | None]]
    phases: Sequence[Phase[_Plan]]
    check_drift: Callable[[Run, list[Guest]], Awaitable[None]]
    check_readiness: Callable[[Run, list[Guest], float], Awaitable[None]]
    check_input: Callable[[Run], list[Finding]] = lambda run: []
    check_for_faults: Callable[[Run], Awaitable[None]] | None = None  # for `validate`


def names() -> list[str]:
    return sorted(each.name for each in pkgutil.iter_modules(__path__))


def of(name: str) -> Group[Any]:
    group: Group[Any] = import_module(f"{__name__}.{name}").GROUP
    return group


async def carry_out(run: Run, plan: _Plan, phases: Sequence[Phase[_Plan]]) -> None:
    for phase in phases:
        if phase.needed(run, plan):
            with events.step(phase.title) if phase.long else nullcontext():
                await phase.work(run, plan)
