"""The pinned programs, and the digests by which their results are cached."""

from functools import cache
from pathlib import Path

from ...core import documents
from ...core.documents import Model
from ..sources import conda
from ..sources.lock import CondaPackage
from ..store.code import reached_from


class Pins(Model):
    syft: CondaPackage
    osv_scanner: CondaPackage
    cosign: CondaPackage


@cache
def pins() -> Pins:
    return documents.load(Path(__file__).with_name("pins.yml"), Pins)


def program(package: CondaPackage, *, offline: bool = False) -> Path:
    return conda.unpacked(package, offline=offline) / "bin" / package.name


def code(*names: str) -> list[str]:
    """The digests of these files beside this one, of all that they use, and of the pins."""
    modules = (f"{__package__}.{Path(name).stem}" for name in names)
    return sorted(reached_from(__name__, *modules).values())
