"""omnia-rollout oim."""

from typing import Annotated

import typer

from ..common.app import Result, command, new_app
from .options import DryRunOption, MovedUpdateOption, SettingsOptions, UpdateOption
from .running import run

app = new_app(
    "Upgrade or roll back an active/passive OIM pair.",
    "omnia-rollout oim upgrade --update update.yml",
    "omnia-rollout oim resume",
)


@command(app, "upgrade", "omnia-rollout oim upgrade --update update.yml --dry-run")
def upgrade(
    options: SettingsOptions,
    update: UpdateOption,
    dry_run: DryRunOption = False,
    allow_irreversible: Annotated[
        bool, typer.Option("--allow-irreversible", help="Consent to a migration that blocks the rollback.")
    ] = False,
    allow_no_peer: Annotated[
        bool, typer.Option("--allow-no-peer", help="Run on an OIM host though the other could not resume.")
    ] = False,
) -> Result:
    """Update and validate the passive host, switch, then update and validate the other."""
    from ...rollout import oim_commands
    from ...rollout.drivers.pair import require_pair

    settings, given = options.load(), ["allow-irreversible"] if allow_irreversible else []
    given += ["allow-no-peer"] if allow_no_peer else []
    require_pair(settings.oim)
    return run(
        settings, "oim", lambda held: oim_commands.upgrade(held, update, given, dry_run=dry_run), dry_run
    )


@command(app, "rollback", "omnia-rollout oim rollback")
def rollback(
    options: SettingsOptions,
    update: MovedUpdateOption = None,
    without_failover: Annotated[
        bool,
        typer.Option("--without-failover", help="Restore the passive host though the active one is sick."),
    ] = False,
) -> Result:
    """Return both hosts to the source version, from wherever the upgrade stands."""
    from ...rollout import oim_commands

    return run(
        options.load(),
        "oim",
        lambda held: oim_commands.rollback(held, update, without_failover=without_failover),
    )


@command(app, "resume", "omnia-rollout oim resume")
def resume(options: SettingsOptions, update: MovedUpdateOption = None) -> Result:
    """Go on with a paused or interrupted upgrade or rollback."""
    from ...rollout import oim_commands

    return run(options.load(), "oim", lambda held: oim_commands.resume(held, update))
