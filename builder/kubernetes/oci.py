"""Write OCI images whose bytes depend on their content alone."""

import io
import json
import shutil
import tarfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...core import files

_BLOBS = "blobs/sha256"
_TYPE = "application/vnd.oci.image"
# A file to copy, its bytes, a link's target, or None for an empty folder.
Member = Path | bytes | str | None
Descriptor = dict[str, Any]


def write_tar(to: Path, members: Mapping[str, Member]) -> None:
    folders = {str(parent): None for name in members for parent in PurePosixPath(name).parents[:-1]}
    with tarfile.TarFile(to, "w", format=tarfile.GNU_FORMAT, copybufsize=1 << 20) as archive:
        for name, member in sorted({**folders, **members}.items()):
            entry = tarfile.TarInfo(name)
            if member is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
                archive.addfile(entry)
            elif isinstance(member, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, member
                archive.addfile(entry)
            elif isinstance(member, bytes):
                entry.size = len(member)
                archive.addfile(entry, io.BytesIO(member))
            else:
                entry.size = member.stat().st_size
                entry.mode = 0o755 if member.stat().st_mode & 0o100 else 0o644
                with member.open("rb") as file:
                    archive.addfile(entry, file)


class Blobs:
    """A folder of blobs, each under its digest, that several threads may fill.

    `zstd`, if given, compresses a layer to a new file.
    """

    def __init__(self, folder: Path, zstd: Callable[[Path, Path], object] | None = None) -> None:
        self.folder, self._zstd = folder, zstd
        self._diff_ids: dict[str, str] = {}  # the digests of compressed layers' tars
        folder.mkdir()

    def layer(self, members: Mapping[str, Member]) -> Descriptor:
        write_tar(plain := self._new(), members)
        if not self._zstd:
            return self._keep(plain, "layer.v1.tar")
        self._zstd(plain, packed := self._new())
        layer = self._keep(packed, "layer.v1.tar+zstd")
        self._diff_ids[layer["digest"]] = f"sha256:{files.sha256(plain)}"
        plain.unlink()
        return layer

    def image(self, layers: Sequence[Descriptor], settings: Mapping[str, object]) -> dict[str, Path]:
        """An image's blobs by digest, in the order manifest, configuration, layers."""
        diff_ids = [self._diff_ids.get(layer["digest"], layer["digest"]) for layer in layers]
        rootfs = {"type": "layers", "diff_ids": diff_ids}
        config = self._json("config", architecture="amd64", os="linux", config=settings, rootfs=rootfs)
        media_type = f"{_TYPE}.manifest.v1+json"
        manifest = self._json("manifest", schemaVersion=2, mediaType=media_type, config=config, layers=layers)
        digests = (part["digest"].removeprefix("sha256:") for part in (manifest, config, *layers))
        return {digest: self.folder / digest for digest in digests}

    def _json(self, kind: str, **value: object) -> Descriptor:
        (path := self._new()).write_text(json.dumps(value, sort_keys=True))
        return self._keep(path, f"{kind}.v1+json")

    def _new(self) -> Path:
        return self.folder / f"new-{uuid.uuid4()}"

    def _keep(self, path: Path, kind: str) -> Descriptor:
        digest, size = files.sha256(path), path.stat().st_size
        path.replace(self.folder / digest)
        return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": size}


def write_layouts(folder: Path, images: Mapping[str, tuple[str, Mapping[str, Path]]]) -> None:
    """Write an OCI layout for each (name, blobs) under its key, and what omnia-guest-load-images reads.

    That is `index` (name and key), each image's `layers`, and `metadata.tar`: all but the layers, both
    for each image and for all of them.
    """
    stored: dict[str, Path] = {}
    described: dict[str, Path] = {}
    entries = []
    for key, (name, blobs) in images.items():
        (folder / key / _BLOBS).mkdir(parents=True)
        for digest, path in blobs.items():
            if digest in stored:
                (folder / key / _BLOBS / digest).hardlink_to(stored[digest])
            else:
                stored[digest] = shutil.copyfile(path, folder / key / _BLOBS / digest)
        manifest, config, *layers = blobs
        entries.append(_index_entry(name, manifest, blobs[manifest]))
        small = {f"{_BLOBS}/{digest}": blobs[digest] for digest in (manifest, config)}
        described |= small
        for file, data in _top(entries[-1:]).items():
            (folder / key / file).write_bytes(data)
        write_tar(folder / key / "metadata.tar", {**_top(entries[-1:]), **small})
        (folder / key / "layers").write_text("".join(f"{key}/{_BLOBS}/{digest}\n" for digest in layers))
    write_tar(folder / "metadata.tar", {**_top(entries), **described})
    (folder / "index").write_text("".join(f"{name} {key}\n" for key, (name, _) in images.items()))


def _index_entry(name: str, digest: str, manifest: Path) -> Descriptor:
    return {
        "mediaType": json.loads(manifest.read_bytes()).get("mediaType", f"{_TYPE}.manifest.v1+json"),
        "digest": f"sha256:{digest}",
        "size": manifest.stat().st_size,
        "annotations": {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name},
    }


def _top(entries: Sequence[Descriptor]) -> dict[str, bytes]:
    index = json.dumps({"schemaVersion": 2, "manifests": entries}).encode()
    return {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": index}
