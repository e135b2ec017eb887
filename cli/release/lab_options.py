"""The options that the lab's commands share, and those that send `qualify` to a Proxmox server."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from ...evidence.signing.trust import Trust

Connect = Annotated[
    str | None, typer.Option(metavar="URI", help="Use this host's libvirt daemon, such as qemu:///system.")
]
Accelerator = Annotated[
    Literal["auto", "kvm", "tcg"],
    typer.Option(help="kvm, or tcg for emulation. auto takes KVM if it has all that the guests need."),
]
AnyKey = Annotated[
    Path | None, typer.Option("--key", help="The key that signed it: public, private or a PKCS #11 URI.")
]


def settings_of(connect: str | None, accelerator: str = "auto") -> dict[str, str]:
    given = {"connect": connect, "accelerator": accelerator != "auto" and accelerator}
    return {name: value for name, value in given.items() if value}


def trust_of(key: Path | None, trust: Path | None) -> "Trust":
    from ...evidence.signing import keys
    from ...evidence.signing.trust import Trust, load_trust

    if key and is_private(key):
        return load_trust(key=None, trust=trust) if trust else Trust.of_key(keys.load_signer(key).public)
    return load_trust(key=key, trust=trust)


def is_private(key: Path) -> bool:
    from ...core.text import read_text
    from ...evidence.signing.keys import is_uri

    return is_uri(key) or "PRIVATE KEY" in read_text(key)


if TYPE_CHECKING:
    from ...qualify.runner.session import Options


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
        typer.Option(metavar="DIR", help="Write the records here, as a supplement, or a shard."),
    ] = None

    def applied_to(self, options: "Options") -> "Options":
        from ...core.findings import Failure, Finding, Stage

        name = self.provider or ("proxmox" if self.proxmox else options.provider)
        if name == "proxmox":
            foreign = [f"--{key}" for key in options.settings]
        else:
            foreign = ["--proxmox"] if self.proxmox else []
        if foreign:
            message = f"The provider {name} takes no {' and no '.join(foreign)}."
            raise Failure(Finding(Stage.INPUT, message, "Leave that out.", field="provider"))
        settings = {"file": str(self.proxmox.absolute())} if self.proxmox else options.settings
        return replace(options, provider=name, settings=settings)
