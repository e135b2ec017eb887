"""The options that send `qualify` to a Proxmox server."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...qualify.session import Options


@dataclass(frozen=True)
class ProviderOptions:
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="libvirt, the default, or proxmox.")
    ] = None
    proxmox: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the Proxmox server that this file describes."),
    ] = None
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the Proxmox record here, as a supplement to a release."),
    ] = None

    def applied_to(self, options: "Options") -> "Options":
        from ...core.findings import Failure, Finding, Stage

        name = self.provider or ("proxmox" if self.proxmox else options.provider)
        if name == "proxmox":
            foreign = [f"--{key}" for key in options.settings]
        else:
            foreign = [flag for flag, value in (("--proxmox", self.proxmox), ("--out", self.out)) if value]
        if foreign:
            message = f"The provider {name} takes no {' and no '.join(foreign)}."
            raise Failure(Finding(Stage.INPUT, message, "Leave that out.", field="provider"))
        settings = {"file": str(self.proxmox.absolute())} if self.proxmox else options.settings
        return replace(options, provider=name, settings=settings)
