"""Commands that read or close the journal, and how a rollout's state is shown."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ..common.app import Result, command, new_app
from .options import SettingsOptions

app = new_app("")


@command(app, "status", "omnia-rollout status", "omnia-rollout status --metrics")
def status(
    options: SettingsOptions,
    metrics: Annotated[bool, typer.Option("--metrics", help="Print Prometheus text.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Do not ask the OIM hosts for their copies.")
    ] = False,
) -> Result:
    """Show where the rollout stands. It changes nothing, and works while a run is under way."""
    from ...rollout import session
    from ...rollout.state.status import metrics_text

    summary = session.standing(options.load(), local=local)
    if metrics:
        return Result(summary | {"metrics": (text := metrics_text(summary))}, show=[text.rstrip()])
    return Result(summary, show=list(lines(summary)))


@command(app, "accept", "omnia-rollout accept")
def accept(
    options: SettingsOptions,
    incomplete: Annotated[
        bool, typer.Option("--incomplete", help="Close it though it is not finished.")
    ] = False,
) -> Result:
    """Close the rollout: write the completion report, and give up the rollback artifacts."""
    from ...rollout import completion, session

    with session.hold(options.load()) as held:
        report, path = completion.accept(held, incomplete=incomplete)
    data = {key: value for key, value in report.items() if key != "timeline"} | {"report": str(path)}
    return Result(data, held.warnings, [*lines(report), f"Report: {path}"])


def lines(summary: dict[str, Any]) -> Iterator[str]:
    if not summary["rollout"]:
        yield "No rollout has been started."
        return
    yield "{name}, {source} to {target} (rollout {id}): {phase}".format(
        **summary["rollout"], phase=summary["phase"]
    )
    for name in (name for name in ("oim", "compute") if summary[name]):
        part = summary[name]
        at = (
            f", at {part['step']}{f' of {current}' if (current := part['current']) else ''}"
            if part["step"]
            else ""
        )
        yield f"{name}: {part['phase']}{at}"
        keys = (
            "done",
            "pending",
            "rolled_back",
            "rollback_failed",
            "drained",
            "left_out",
            "active",
            "versions",
        )
        for key in (key for key in (*keys, "state_version", "validated", "rollback") if part.get(key)):
            yield f"  {key.replace('_', ' ')}: {_words(part[key])}"
        for key in (key for key in ("failure", "rollback_failure") if part.get(key)):
            stop, first = part[key], part[key]["problems"][0]
            where = _words([stop["subject"], stop["step"], first["node"]])
            yield f"  {key.replace('_', ' ')} ({where}): {first['message']}"
    if advice := summary.get("make_permanent"):
        yield from ["To make this permanent in Omnia's own files:", *(f"  - {line}" for line in advice)]


def _words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} ({item})" for key, item in value.items())
    return ", ".join(filter(None, value)) if isinstance(value, list) else str(value)
