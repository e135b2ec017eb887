"""The options that omnia-rollout's commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.trust import PublicKeyOption, TrustOption

if TYPE_CHECKING:
    from ...rollout.planning.settings import Settings

DEFAULT_SETTINGS = Path("rollout.yml")
UpdateOption = Annotated[Path, typer.Option("--update", help="The signed update manifest.")]
MovedUpdateOption = Annotated[
    Path | None,
    typer.Option("--update", help="Where the manifest and its packages are now, if they have moved."),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Check everything that can be checked; change nothing.")
]


@dataclass(frozen=True)
class SettingsOptions:
    settings: Annotated[Path | None, typer.Option(help="The site's settings. [default: ./rollout.yml]")] = (
        None
    )
    mapping: Annotated[Path | None, typer.Option(help="Omnia's pxe_mapping_file.csv.")] = None
    topology: Annotated[Path | None, typer.Option(help="A file that gives SUs, order and domains.")] = None
    state: Annotated[Path | None, typer.Option(help="The folder of the journal.")] = None
    key: PublicKeyOption = None
    trust: TrustOption = None
    without_oim: Annotated[
        str | None, typer.Option(metavar="NAME", help="Go on without this OIM host, which is gone for good.")
    ] = None

    def load(self) -> "Settings":
        """The settings file, with the flags laid over it."""
        from ...core import documents
        from ...rollout.planning.settings import Settings

        path = self.settings or (DEFAULT_SETTINGS if DEFAULT_SETTINGS.exists() else None)
        settings = documents.load(path, Settings) if path else Settings()
        names = ("mapping", "topology", "state", "key", "trust")
        given = {name: value.absolute() for name in names if (value := getattr(self, name))}
        no_trust = {"key": None, "trust": None} if self.key or self.trust else {}
        settings = settings.model_copy(update=no_trust | given)
        return settings.without_oim(self.without_oim) if self.without_oim else settings
