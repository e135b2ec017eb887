"""The options that the lab's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from ...evidence.trust import Trust

Connect = Annotated[
    str | None, typer.Option(metavar="URI", help="Use this host's libvirt daemon, such as qemu:///system.")
]
Accelerator = Annotated[
    Literal["auto", "kvm", "tcg"],
    typer.Option(help="kvm, or tcg for emulation. auto takes KVM if it has all that the guests need."),
]
AnyKey = Annotated[Path | None, typer.Option("--key", help="The key that signed it, public or private.")]


def settings_of(connect: str | None, accelerator: str = "auto") -> dict[str, str]:
    given = {"connect": connect, "accelerator": accelerator != "auto" and accelerator}
    return {name: value for name, value in given.items() if value}


def trust_of(key: Path | None, trust: Path | None) -> "Trust":
    from ...evidence import keys
    from ...evidence.trust import Trust, load_trust

    if key and is_private(key):
        return load_trust(key=None, trust=trust) if trust else Trust.of_key(keys.load_signer(key).public)
    return load_trust(key=key, trust=trust)


def is_private(key: Path) -> bool:
    from ...core.text import read_text

    return "PRIVATE KEY" in read_text(key)
