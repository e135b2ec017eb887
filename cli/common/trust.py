"""The two ways to say whom to trust."""

from pathlib import Path
from typing import Annotated

import typer

PublicKeyOption = Annotated[
    Path | None, typer.Option("--key", help="A public key, trusted to build, qualify and release.")
]
TrustOption = Annotated[
    Path | None, typer.Option("--trust", help="A trust file that gives keys their roles.")
]
