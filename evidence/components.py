"""What a disk holds, one entry a package. The scan, the licence policy and `diff` all work from this list."""

from typing import Literal
from urllib.parse import unquote

from ..core.documents import Model

DISK = "disk"
NO_LICENCE = "NOASSERTION"
Origin = Literal["debian", "conda-forge", "site"]


class Lookup(Model):
    """A package as advisories name it: for Debian, its source package."""

    ecosystem: str
    name: str
    version: str


class Component(Model):
    purl: str
    # deb-source: a source package that is compiled into another. The rest are syft's types, or our own.
    kind: str
    name: str
    version: str  # empty if the program does not say
    origin: Origin  # who supplied the file that holds it
    places: list[str]  # "disk", and the names of bundled images
    lookup: Lookup | None = None
    licence: str = NO_LICENCE  # an SPDX expression
    source: str = ""  # where to get the matching source


class Components(Model):
    format: Literal[1] = 1
    components: list[Component]


def plain_purl(purl: str) -> str:
    """Without qualifiers and escapes, so that two spellings of one package compare equal."""
    return unquote(purl.partition("#")[0].partition("?")[0])
