"""The pinned programs, and the digests by which their results are cached."""

from functools import cache
from pathlib import Path

from ...core import documents, files
from ...core.documents import Model
from .. import conda
from ..lock import CondaPackage

_HERE = Path(__file__).parent


class Pins(Model):
    syft: CondaPackage
    osv_scanner: CondaPackage
    cosign: CondaPackage


@cache
def pins() -> Pins:
    return documents.load(_HERE / "pins.yml", Pins)


def program(package: CondaPackage, *, offline: bool = False) -> Path:
    return conda.unpacked(package, offline=offline) / "bin" / package.name


def code(*names: str) -> list[str]:
    """The digests of these files of ours, and of the pins."""
    return [files.sha256(_HERE / name) for name in ("pins.yml", *names)]
