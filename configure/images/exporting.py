"""Copy the images that workers need out of the guests, as one OCI archive each."""

import hashlib
import io
import json
import re
import tarfile
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...core import events, files
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ..checks.session import session
from ..cluster import access
from ..guests import streams
from ..guests.guest import Guest
from ..guests.run import Run
from .references import CONTROL_PLANE_ONLY, for_workers

require_empty = files.require_empty
LISTING = "images.json"
_LAYOUTS = "/usr/share/omnia-guest/images"
_TAR = ("tar", "--create", "--sort=name", "--hard-dereference", "--format=gnu")


class Exported(Model):
    name: str  # as workers pull it, and as the archive names it
    own: bool  # named by us, and not by the site's build file
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*\.tar$")]
    digest: str  # of its manifest


class Listing(Model):
    format: Literal[1] = 1
    repository: str | None
    images: list[Exported]


async def export(run: Run, out: Path) -> None:
    with files.staged(out) as folder:
        listing = await fill(run, folder)
    run.report.more |= {"folder": str(out), "images": [each.model_dump() for each in listing.images]}


async def fill(run: Run, folder: Path) -> Listing:
    repository = run.site.images.repository
    async with session(run):
        # During an upgrade, workers need the images of both releases.
        sources = {
            for_workers(guest.manifest, key, repository): (guest, key)
            for guest in _trusted(run)
            for key in guest.manifest.images
            if key not in CONTROL_PLANE_ONLY
        }
        images = []
        for name, (guest, key) in sorted(sources.items()):
            file = re.sub(r"[^\w.-]", "_", f"{key}-{name.rpartition(':')[2]}.tar")
            with events.step(f"Copy {name} from {guest.hostname}"):
                digest = await _archive(guest, key, name, folder / file)
            own = guest.manifest.images[key].startswith(f"{guest.manifest.image_repository}/")
            images.append(Exported(name=name, own=own, file=file, digest=digest))
    listing = Listing(repository=repository, images=images)
    files.write(folder / LISTING, listing.model_dump_json(indent=2) + "\n")
    return listing


def _trusted(run: Run) -> list[Guest]:
    """By the order of the site's releases, so that for one name the last release's image wins."""
    found = [
        guest
        for release in run.admitted.releases
        for guest in run.guests
        if (manifest := guest.read_manifest()) and manifest.build_id == release.build_id
    ]
    if found:
        access.excuse(run, lambda _: True)
    run.stop_on_errors()
    return found


async def _archive(guest: Guest, key: str, name: str, to: Path) -> str:
    path = f"{_LAYOUTS}/{key}/index.json"
    with to.open("wb") as file:
        await streams.download(guest, (*_TAR, f"--directory={_LAYOUTS}/{key}", "oci-layout", "blobs"), file)
    index = json.loads((await guest.remote.read(path))[path] or "")
    (entry,) = index["manifests"]
    entry["annotations"] = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    data = json.dumps(index).encode()
    with tarfile.open(to, "a", format=tarfile.GNU_FORMAT) as archive:
        member = tarfile.TarInfo("index.json")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    if not is_whole(to, entry["digest"]):
        message = f"The image {key} on its disk does not match its digests."
        fix = "Have the VM re-created from the release's disk."
        raise Failure(Finding(Stage.ARTIFACT, message, fix, node=guest.hostname, field="images", found=key))
    return str(entry["digest"])


def is_whole(path: Path, digest: str) -> bool:
    """Whether the archive holds this manifest and each blob that it names, all true to their digests."""

    def blob(wanted: str) -> io.BufferedReader:
        found = archive.extractfile(f"blobs/{wanted.replace(':', '/')}")
        if not isinstance(found, io.BufferedReader):
            raise KeyError(wanted)
        return found

    try:
        with tarfile.open(path, "r:") as archive:
            manifest = json.load(blob(digest))
            digests = [digest, *(part["digest"] for part in (manifest["config"], *manifest["layers"]))]
            return all(
                f"sha256:{hashlib.file_digest(blob(each), 'sha256').hexdigest()}" == each for each in digests
            )
    except (tarfile.TarError, KeyError, ValueError, TypeError):
        return False
