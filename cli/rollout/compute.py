"""omnia-rollout compute."""

from dataclasses import dataclass
from typing import Annotated

import typer

from ..common.app import Result, command, new_app
from .options import DryRunOption, MovedUpdateOption, SettingsOptions, UpdateOption
from .running import run

app = new_app(
    "Upgrade or roll back compute nodes, one Scalable Unit (SU) at a time.",
    "omnia-rollout compute upgrade --update update.yml",
    "omnia-rollout compute resume",
)
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="NODE", help="Go on without this node or range; it stays drained.")
]
NewKey = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE", help="Trust the host key that this node or range shows now."),
]
StopAfter = Annotated[str | None, typer.Option(metavar="SU", help="Pause when this SU is done.")]


@dataclass(frozen=True)
class Consents:
    allow_grp0: Annotated[bool, typer.Option("--allow-grp0", help="Consent to a run on grp0.")] = False
    allow_large_unit: Annotated[
        bool, typer.Option("--allow-large-unit", help="Consent to an SU over max_unavailable.")
    ] = False

    @property
    def given(self) -> list[str]:
        return [name.replace("_", "-") for name, value in vars(self).items() if value]


@command(
    app,
    "upgrade",
    "omnia-rollout compute upgrade --update update.yml --dry-run",
    "omnia-rollout compute upgrade --update update.yml --stop-after SU1",
)
def upgrade(
    options: SettingsOptions,
    update: UpdateOption,
    consents: Consents,
    dry_run: DryRunOption = False,
    stop_after: StopAfter = None,
    exclude: Exclude = None,
) -> Result:
    """Drain, update, validate and return each SU in turn. If one fails, it goes back and all pauses."""
    from ...rollout import compute_commands as commands

    choices = commands.Choices(consents.given, exclude=_nodes(exclude), stop_after=stop_after)
    return run(
        options.load(),
        "compute",
        lambda held: commands.upgrade(held, update, choices, dry_run=dry_run),
        dry_run,
    )


@command(app, "resume", "omnia-rollout compute resume", "omnia-rollout compute resume --exclude node042")
def resume(
    options: SettingsOptions,
    consents: Consents,
    unit: Annotated[list[str] | None, typer.Option(metavar="SU", help="Repeat this finished SU too.")] = None,
    stop_after: StopAfter = None,
    exclude: Exclude = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Take a left-out node back in.")
    ] = None,
    refresh_topology: Annotated[
        bool, typer.Option("--refresh-topology", help="Adopt the mapping and topology files as they are now.")
    ] = False,
    update: MovedUpdateOption = None,
    new_host_key: NewKey = None,
) -> Result:
    """Go on with a paused or interrupted upgrade or rollback. No finished SU is repeated unless selected."""
    from ...rollout import compute_commands as commands

    choices = commands.Choices(
        consents.given, unit or [], _nodes(exclude), _nodes(include), stop_after, _nodes(new_host_key)
    )
    return run(
        options.load(),
        "compute",
        lambda held: commands.resume(held, update, choices, refresh=refresh_topology),
    )


@command(app, "rollback", "omnia-rollout compute rollback", "omnia-rollout compute rollback --all")
def rollback(
    options: SettingsOptions,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="SU", help="Roll back this finished SU too.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Roll back every finished SU, last first.")
    ] = False,
    exclude: Exclude = None,
    update: MovedUpdateOption = None,
    new_host_key: NewKey = None,
) -> Result:
    """Return the SU in hand to its prior state and to service, and finished SUs if selected."""
    from ...rollout import compute_commands as commands

    choices = commands.Choices(units=unit or [], exclude=_nodes(exclude), new_keys=_nodes(new_host_key))
    return run(
        options.load(),
        "compute",
        lambda held: commands.rollback(held, update, choices, everything=everything),
    )


def _nodes(ranges: list[str] | None) -> list[str]:
    from ...rollout.machines.common import refusal
    from ...rollout.update.values import expand

    try:
        return [name for each in ranges or [] for name in expand(each)]
    except ValueError as error:
        raise refusal(f"Not a list of nodes: {' '.join(ranges or [])}.", f"Correct it: {error}.") from None
