"""Bring a site's image into the pool with skopeo, with its digests unchanged."""

import json
import tarfile
from pathlib import Path

from ...core import files
from ...core.findings import Failure, Finding, Stage
from ...core.images.skopeo import Skopeo
from ...core.text import MIB, read_bytes
from ..store import pool
from .buildfile import ImageSource
from .lock import Blob

_PLATFORM = ("--override-os", "linux", "--override-arch", "amd64")
_REGISTRY_FIX = "Check the reference and the network. For a private registry, set `ca` or run `skopeo login`."
_ARCHIVE_FIX = "Make an archive of one image: skopeo copy --preserve-digests SOURCE oci-archive:FILE."


def take(key: str, source: ImageSource) -> list[Blob]:
    """The manifest for linux/amd64, the configuration and the layers, all in the pool now."""
    with files.scratch(pool.folder()) as work:
        options = ["--tmpdir", str(work), *_PLATFORM, "--quiet", "--preserve-digests"]
        if source.pinned:
            origin = ["--retry-times", "2", f"docker://{source.pinned[0]}@{source.pinned[2]}"]
        else:
            origin = _archive(key, source, work)
        ca = read_bytes(source.ca, limit=MIB) if source.ca else None
        skopeo = Skopeo(work, ca, tied=True)
        copy, verify = ("copy", *options, *origin, "dir:image"), False if source.insecure else None
        ran = skopeo.run(*copy, verify=verify, stage=Stage.ARTIFACT, timeout=3600, cwd=work, check=False)
        if ran.returncode:
            said = ran.stderr.strip().rpartition("msg=")[2].strip('"').replace('\\"', '"')
            message = f"Cannot read the image {key} from {source.reference or source.archive}: {said}"
            stage, fix = (Stage.ARTIFACT, _REGISTRY_FIX) if source.pinned else (Stage.INPUT, _ARCHIVE_FIX)
            raise Failure(Finding(stage, message, fix, field=f"images.{key}"))
        return _keep(key, work / "image")


def _archive(key: str, source: ImageSource, work: Path) -> list[str]:
    assert source.archive
    if not source.archive.is_file():
        raise _refusal(key, f"{source.archive} is not a file", "Paths are relative to the build file.")
    if source.sha256 and (actual := files.sha256(source.archive)) != source.sha256:
        message = f"{source.archive} does not have the digest that it is pinned to."
        fix = "Check where it comes from. Change the pin only if you know why the file changed."
        field = f"images.{key}.sha256"
        raise Failure(
            Finding(Stage.ARTIFACT, message, fix, field=field, expected=source.sha256, found=actual)
        )
    if not tarfile.is_tarfile(source.archive):
        raise _refusal(key, f"{source.archive} is not an OCI archive", _ARCHIVE_FIX)
    files.unpack_image(
        source.archive, work / "layout", stage=Stage.INPUT, fix=_ARCHIVE_FIX, field=f"images.{key}"
    )
    return ["oci:layout"]


def _keep(key: str, image: Path) -> list[Blob]:
    manifest = json.loads((image / "manifest.json").read_bytes())
    if "image" not in manifest.get("config", {}).get("mediaType", "") or not manifest.get("layers"):
        raise _refusal(key, "it is not an OCI or Docker v2 container image", "Give a container image.")
    digests = [part["digest"].partition(":")[2] for part in (manifest["config"], *manifest["layers"])]
    if not all((image / digest).is_file() for digest in digests):
        raise _refusal(
            key, "some of its layers are kept elsewhere", "Give an image that holds all its layers."
        )
    config = json.loads((image / digests[0]).read_bytes())
    if (platform := f"{config.get('os')}/{config.get('architecture')}") != "linux/amd64":
        raise _refusal(key, f"it is for {platform}", "Give the image for linux/amd64.")
    kept = {name: pool.adopt(image / name) for name in dict.fromkeys(["manifest.json", *digests])}
    paths = (kept[name] for name in ("manifest.json", *digests))
    return [Blob(sha256=path.name, size=path.stat().st_size) for path in paths]


def _refusal(key: str, problem: str, fix: str) -> Failure:
    message = f"The image {key} is refused: {problem}."
    return Failure(Finding(Stage.INPUT, message, fix, field=f"images.{key}"))
