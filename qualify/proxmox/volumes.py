"""Disks and seeds in the file storage, named by lab and digest: an upload silently replaces a namesake."""

import io
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from .api import Api


class Volume(BaseModel):
    volid: str


@dataclass(frozen=True)
class Upload:
    path: Path
    sha256: str
    stem: str
    suffix: str  # iso, qcow2 or raw: Proxmox tells the format from it

    @property
    def content(self) -> str:
        return "iso" if self.suffix == "iso" else "import"

    @property
    def name(self) -> str:
        return f"{self.stem}-{self.sha256}.{self.suffix}"

    def volume(self, api: Api) -> str:
        return f"{api.server.file_storage}:{self.content}/{self.name}"


def upload(api: Api, what: Upload) -> None:
    """The server checks the digest, so what it holds is what was signed."""
    with io.FileIO(what.path) as file:
        file.name = what.name  # proxmoxer sends this
        # The server reads the fields in just this order.
        fields = {"content": what.content, "checksum-algorithm": "sha256", "checksum": what.sha256}
        api.do("POST", f"{_storage(api)}/upload", **fields, filename=file)


def listed(api: Api) -> list[str]:
    path = f"{_storage(api)}/content"
    return [each.volid for kind in ("iso", "import") for each in api.get(path, list[Volume], content=kind)]


def remove(api: Api, prefix: str) -> None:
    """Those whose id starts so."""
    for volume in listed(api):
        if volume.startswith(prefix):
            api.do("DELETE", f"{_storage(api)}/content/{volume}")


def _storage(api: Api) -> str:
    return f"{api.node}/storage/{api.server.file_storage}"
