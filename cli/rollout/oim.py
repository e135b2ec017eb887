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
) -> Result:
    """Update and validate the passive host, switch, then update and validate the other."""
    from ...rollout import oim_commands
    from ...rollout.drivers.pair import require_pair

    settings, given = options.load(), ["allow-irreversible"] if allow_irreversible else []
    require_pair(settings.oim)
    return run(
        settings, "oim", lambda held: oim_commands.upgrade(held, update, given, dry_run=dry_run), dry_run
    )


@command(app, "rollback", "omnia-rollout oim rollback")
def rollback(options: SettingsOptions, update: MovedUpdateOption = None) -> Result:
    """Return both hosts to the source version, from wherever the upgrade stands."""
    from ...rollout import oim_commands

    return run(options.load(), "oim", lambda held: oim_commands.rollback(held, update))


@command(app, "resume", "omnia-rollout oim resume")
def resume(options: SettingsOptions, update: MovedUpdateOption = None) -> Result:
    """Go on with a paused or interrupted upgrade or rollback."""
    from ...rollout import oim_commands

    return run(options.load(), "oim", lambda held: oim_commands.resume(held, update))
