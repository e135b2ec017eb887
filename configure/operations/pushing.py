"""Put exported images in the site's registry, with skopeo, keeping their digests."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ...core import archives, documents, events, files, process
from ...core.findings import Failure, Finding, Stage, user
from ..run import Run
from . import exporting, registry
from .exporting import Exported, Listing
from .references import Reference

SECONDS = 1800
# Where `skopeo login` and `podman login` keep credentials.
_LOGIN = ("REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG")
_AGAIN = "Run `omnia-guest images export` again."
_FIX = "Check images.repository, images.mirror and images.ca in site.yml, and log in with `skopeo login`."


@dataclass(frozen=True)
class _Skopeo:
    certificates: Path
    auth_file: Path | None

    def run(self, verb: str, server: str, *words: str, cwd: Path | None = None) -> process.Completed:
        side = "dest-" if verb == "copy" else ""
        flags = [f"--{side}tls-verify={server.startswith('https:')}".lower()]
        flags += [f"--{side}cert-dir={self.certificates}"] if any(self.certificates.iterdir()) else []
        flags += [f"--authfile={self.auth_file}"] if self.auth_file else []
        return process.run(
            ["skopeo", verb, *flags, *words],
            stage=Stage.APPLICATION,
            timeout=SECONDS if side else 60,
            env={name: os.environ[name] for name in _LOGIN if name in os.environ},
            cwd=cwd,
            check=bool(side),
            fix=_FIX,
        )

    def digest_at(self, server: str, target: str) -> str | None:
        done = self.run("inspect", server, "--raw", f"docker://{target}")
        return None if done.returncode else f"sha256:{hashlib.sha256(done.stdout.encode()).hexdigest()}"


async def push(run: Run, source: Path | None, auth_file: Path | None) -> None:
    """From an export's folder, or without one straight from the guests."""
    images = run.site.images
    if not images.repository:
        fix = "Set images.repository in site.yml to HOST[:PORT]/PATH, in a registry that the workers reach."
        raise Failure(
            Finding(Stage.INPUT, "The site names no image repository.", fix, field="images.repository")
        )
    if not shutil.which("skopeo", path=process.search_path()):
        fix = "Install the package skopeo, or run `images export` and copy the archives with podman."
        raise Failure(Finding(Stage.INPUT, "Pushing needs the program skopeo.", fix, field="skopeo"))
    with files.scratch(run.site.state) as folder:
        skopeo = _Skopeo(folder / "certificates", auth_file)
        skopeo.certificates.mkdir()
        if images.ca:
            files.write(skopeo.certificates / "ca.crt", registry.authority(images.ca))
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


def _push(run: Run, skopeo: _Skopeo, folder: Path, image: Exported) -> str:
    reference = Reference.parse(image.name)
    if not (server := registry.server_for(run.site.images, reference.host)):
        message = f"{image.name} was not pushed: without a mirror, workers ask {reference.host} for it."
        run.report.warn(Stage.INPUT, message, "Set images.mirror in site.yml.", field="images.mirror")
        return "skipped"
    target = f"{server.partition('//')[2]}/{reference.path}:{reference.tag}"
    found = skopeo.digest_at(server, target)
    if found == image.digest:
        return "present"
    if found and not image.own:
        return "kept"  # The mirror has its own copy, often the index of several architectures.
    with files.scratch(run.site.state) as work:
        archives.unpack(folder / image.file, work / "layout", stage=Stage.ARTIFACT, fix=_AGAIN)
        skopeo.run("copy", server, "--preserve-digests", "oci:layout", f"docker://{target}", cwd=work)
    if (found := skopeo.digest_at(server, target)) != image.digest:
        message = f"After the push, {target} is {found or 'not served'} instead of {image.digest}."
        raise Failure(
            Finding(Stage.APPLICATION, message, _FIX, field="images", expected=image.digest, found=found)
        )
    return "pushed"
