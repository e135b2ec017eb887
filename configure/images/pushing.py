"""Put exported images in the site's registry, with skopeo, keeping their digests."""

import hashlib
import shutil
from functools import partial
from pathlib import Path

from ...core import documents, events, files, process
from ...core.findings import Failure, Finding, Stage, user
from ...core.images.image_names import Reference
from ...core.images.skopeo import Skopeo
from ..guests.run import Run
from . import exporting, registry
from .exporting import Exported, Listing

SECONDS = 1800
_AGAIN = "Run `omnia-guest images export` again."
_FIX = "Check images.repository, images.mirror and images.ca in site.yml, and log in with `skopeo login`."


async def push(run: Run, source: Path | None, auth_file: Path | None) -> None:
    """From an export's folder, or without one straight from the guests."""
    images = run.site.images
    if not images.repository:
        fix = "Set images.repository in site.yml to HOST[:PORT]/PATH, in a registry that the workers reach."
        message = "The site names no image repository."
        raise Failure(Finding(Stage.INPUT, message, fix, field="images.repository"))
    if not shutil.which("skopeo", path=process.search_path()):
        fix = "Install the package skopeo, or run `images export` and copy the archives with podman."
        raise Failure(Finding(Stage.INPUT, "Pushing needs the program skopeo.", fix, field="skopeo"))
    with files.scratch(run.site.state) as folder:
        skopeo = Skopeo(folder, registry.authority(images.ca) if images.ca else None, auth_file)
        listing = _read(source, images.repository) if source else await exporting.fill(run, folder)
        results = run.report.more["images"] = []
        for image in listing.images:
            with events.step(f"Push {image.name}"):
                result = _push(run, skopeo, source or folder, image)
            results.append({"name": image.name, "digest": image.digest, "result": result})


def _read(folder: Path, repository: str) -> Listing:
    listing = documents.load_json(folder / exporting.LISTING, Listing, stage=Stage.INPUT)
    if listing.repository != repository:
        message = f"{folder} was exported for {listing.repository or 'no repository'}, not for {repository}."
        raise Failure(Finding(Stage.INPUT, message, _AGAIN, field="images.repository"))
    for image in listing.images:
        if not exporting.is_whole(path := folder / image.file, image.digest):
            message = f"{path} does not match its digests."
            raise Failure(Finding(Stage.ARTIFACT, message, _AGAIN, file=str(path), owner=user()))
    return listing


def _push(run: Run, skopeo: Skopeo, folder: Path, image: Exported) -> str:
    reference = Reference.parse(image.name)
    if not (server := registry.server_for(run.site.images, reference.host)):
        message = f"{image.name} was not pushed: without a mirror, workers ask {reference.host} for it."
        run.report.warn(Stage.INPUT, message, "Set images.mirror in site.yml.", field="images.mirror")
        return "skipped"
    target = f"{server.partition('//')[2]}/{reference.path}:{reference.tag}"
    url = f"docker://{target}"
    run_skopeo = partial(skopeo.run, verify=server.startswith("https:"), stage=Stage.APPLICATION, fix=_FIX)

    def digest() -> str | None:
        done = run_skopeo("inspect", "--raw", url, timeout=60, check=False)
        return None if done.returncode else f"sha256:{hashlib.sha256(done.stdout.encode()).hexdigest()}"

    found = digest()
    if found == image.digest:
        return "present"
    if found and not image.own:
        return "kept"  # The mirror has its own copy, often the index of several architectures.
    with files.scratch(run.site.state) as work:
        files.unpack_image(folder / image.file, work / "layout", stage=Stage.ARTIFACT, fix=_AGAIN)
        run_skopeo("copy", "--preserve-digests", "oci:layout", url, timeout=SECONDS, cwd=work)
    if (found := digest()) != image.digest:
        message = f"After the push, {target} is {found or 'not served'} instead of {image.digest}."
        raise Failure(
            Finding(Stage.APPLICATION, message, _FIX, field="images", expected=image.digest, found=found)
        )
    return "pushed"
