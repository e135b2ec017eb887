"""The options that the lab's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...evidence.trust import Trust

Connect = Annotated[
    str | None, typer.Option(metavar="URI", help="Use this host's libvirt daemon, such as qemu:///system.")
]
AnyKey = Annotated[Path | None, typer.Option("--key", help="The key that signed it, public or private.")]


def settings_of(connect: str | None) -> dict[str, str]:
    return {"connect": connect} if connect else {}


def trust_of(key: Path | None, trust: Path | None) -> "Trust":
    from ...evidence import keys
    from ...evidence.trust import Trust, load_trust

    if key and is_private(key):
        return load_trust(key=None, trust=trust) if trust else Trust.of_key(keys.load_signer(key).public)
    return load_trust(key=key, trust=trust)


def is_private(key: Path) -> bool:
    from ...core.text import read_text

    return "PRIVATE KEY" in read_text(key)
