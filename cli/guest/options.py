"""The options of every command that works on a site."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.trust import PublicKeyOption, TrustOption

if TYPE_CHECKING:
    from ...configure.release_gate import Admitted
    from ...core.findings import Finding
    from ...inventory.site import Site


@dataclass(frozen=True)
class Opened:
    site: "Site"
    admitted: "Admitted"
    warnings: list["Finding"]  # the site's and the gate's: pass them on in the result


@dataclass(frozen=True)
class SiteOptions:
    site: Annotated[Path, typer.Option(help="The site file.")] = Path("site.yml")
    group: Annotated[str, typer.Option(help="The functional group.")] = "service_kube_control_plane"
    release: Annotated[list[Path] | None, typer.Option(help="A release folder; may be repeated.")] = None
    key: PublicKeyOption = None
    trust: TrustOption = None
    candidate: Annotated[Path | None, typer.Option(help="Lab only: an unpublished candidate.")] = None
    allow_development: Annotated[
        bool, typer.Option("--allow-development", help="Accept a release of development grade.")
    ] = False

    def open(self, *, changes_guests: bool = True) -> Opened:
        """Read the site and verify its releases. Only work that changes guests is refused for the grade."""
        from ...configure.release_gate import admit
        from ...inventory.load import load_site

        overrides: dict[str, object] = {}
        if self.release:
            overrides["release"] = [path.absolute() for path in self.release]
        if self.key or self.trust:
            overrides |= {
                "key": self.key and self.key.absolute(),
                "trust": self.trust and self.trust.absolute(),
            }
        loaded = load_site(self.site, overrides)
        allowed = self.allow_development or not changes_guests
        admitted = admit(loaded.site, group=self.group, candidate=self.candidate, allow_development=allowed)
        return Opened(loaded.site, admitted, loaded.warnings + admitted.warnings)
