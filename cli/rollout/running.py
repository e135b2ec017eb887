"""Run one part of a rollout under the lock, and report how it ended."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..common.app import Result
from .records import lines

if TYPE_CHECKING:
    from ...rollout.planning.settings import Settings
    from ...rollout.session import Session
    from ...rollout.state.journal import Part, Rollout


def run(
    settings: "Settings", part: "Part", work: Callable[["Session"], "Rollout"], dry_run: bool = False
) -> Result:
    from ...rollout import completion, session
    from ...rollout.state import status
    from .planning import describe_units

    with session.hold(settings) as held:
        rollout = work(held)
        manifest = held.verified(rollout).manifest
    if dry_run and part == "compute":
        data, show = describe_units(rollout.units, manifest)
        return Result(data | {"dry_run": True}, held.warnings, [*show, "Dry run: nothing was changed."])
    summary = status.summary(rollout, running=False)
    if dry_run:
        found = {key: summary["oim"][key] for key in ("active", "versions", "state_version")}
        order = sorted(found["versions"], key=lambda host: host == found["active"])
        words = "Dry run: it would update {}, switch to it, then update {}. Nothing was changed.".format(
            *order
        )
        return Result({"oim": found | {"order": order}, "dry_run": True}, held.warnings, [words])
    summary["make_permanent"] = list(completion.make_permanent(rollout, manifest, settings))
    findings = [*status.findings(rollout.parts[part]), *held.warnings]
    return Result(summary | {"dry_run": False}, findings, list(lines(summary)))
