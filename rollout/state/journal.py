"""The journal's format: JSON Lines, each with a merge patch (RFC 7386) on the rollout's state.

An entry names the step that comes next, so it is both the result of one step and the intent of the next.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from ...core.findings import Failure, Finding, Stage
from ..machines.common import State
from ..machines.compute import Compute
from ..machines.oim import Oim
from ..planning.plan import Member, Units

FORMAT = 1
Part = Literal["compute", "oim"]


class PlannedUnit(State):
    name: str
    members: list[Member]


class Rollout(State):
    """One manifest on one site. Its OIM part and its compute part run one after the other."""

    id: str
    started: datetime
    name: str
    source: str
    target: str
    manifest_file: str
    manifest_sha256: str
    bundle: str  # the signed manifest, verified again by every run
    earlier: list[str] = Field(default_factory=list)  # the ids of this site's closed rollouts
    consents: list[str] = Field(default_factory=list)
    slurm_host: str | None = None
    plan: list[PlannedUnit] = Field(default_factory=list)
    compute: Compute | None = None
    oim: Oim | None = None
    accepted: datetime | None = None

    @property
    def units(self) -> Units:
        return {unit.name: unit.members for unit in self.plan}

    @property
    def members(self) -> list[Member]:
        return [member for unit in self.plan for member in unit.members]

    @property
    def parts(self) -> dict[Part, Compute | Oim]:
        both: dict[Part, Compute | Oim | None] = {"oim": self.oim, "compute": self.compute}
        return {name: part for name, part in both.items() if part}


@dataclass(frozen=True)
class Replayed:
    rollout: Rollout
    text: str  # the whole entries
    timeline: list[dict[str, Any]]


def entry(before: Rollout | None, after: Rollout, event: str, **about: object) -> str:
    old, new = (each.model_dump(mode="json", exclude_none=True) if each else {} for each in (before, after))
    head = {"format": FORMAT, "time": datetime.now(UTC).isoformat(), "event": event}
    return json.dumps({**head, **about, "patch": _patch(old, new)}, separators=(",", ":")) + "\n"


def replay(text: str, where: str) -> Replayed | None:
    """A last line with no end was cut by a crash. Its step had not begun, so it is dropped."""
    whole = text[: text.rfind("\n") + 1]
    state: dict[str, Any] = {}
    timeline = []
    number = 0
    try:
        for number, line in enumerate(whole.split("\n")[:-1], 1):
            if (found := json.loads(line))["format"] != FORMAT:
                message = f"{where} has the format {found['format']}, which this version does not read."
                raise Failure(Finding(Stage.INPUT, message, "Upgrade omnia-guest.", file=where, line=number))
            _apply(state, found.pop("patch"))
            timeline.append(found)
        return Replayed(Rollout.model_validate(state), whole, timeline) if whole else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fix = "Restore it from a backup. Where the OIM hosts hold copies, move it away and run again."
        raise Failure(Finding(Stage.INPUT, "The journal is damaged.", fix, file=where, line=number)) from None


def newest(copies: dict[str, Replayed]) -> Replayed | None:
    """The copy that has come furthest. It refuses if another tells a different story."""
    if not copies:
        return None
    where, best = max(
        copies.items(),
        key=lambda each: (each[1].rollout.started, len(each[1].timeline), each[1].timeline[-1]["time"]),
    )
    for other_where, other in copies.items():
        closed = other.rollout.accepted or other.rollout.id in best.rollout.earlier
        # A last entry that reached one copy alone was never acted on.
        shared = other.text[: other.text.rfind("\n", 0, -1) + 1]
        if not (best.text.startswith(shared) if other.rollout.id == best.rollout.id else closed):
            message = f"The journals at {where} and {other_where} disagree."
            raise Failure(Finding(Stage.ROLLOUT, message, "Read both, and move the wrong one away."))
    return best


def _patch(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if key not in old or old[key] != value:
            nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = _patch(old[key], value) if nested else value
    return patch


def _apply(state: dict[str, Any], patch: dict[str, Any]) -> None:
    for key, value in patch.items():
        if value is None:
            state.pop(key, None)
        elif isinstance(value, dict) and isinstance(state.get(key), dict):
            _apply(state[key], value)
        else:
            state[key] = value
