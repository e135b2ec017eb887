"""Run syft: on the root tree, on each bundled image, and to write the two standard formats."""

import json
import mmap
import re
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core import files, process
from ...core.findings import Stage
from .. import kubernetes
from ..rootfs import guest_tools
from ..sources import bundled
from ..store import cache, tree
from . import pinned

# Its flags say that two strings follow at once, as they do since Go 1.18.
_HEADER = b"\xff Go buildinf:\x08\x02" + bytes(16)
_ZSTD = b"\x28\xb5\x2f\xfd"
Artifacts = list[dict[str, Any]]


def go_modules_of_layer(blob: Path) -> Artifacts:
    """Of each program in an uncompressed layer. Any other blob has none."""
    try:
        with tarfile.open(blob, "r:") as layer:
            programs = [each for each in layer if each.isfile() and each.mode & 0o100]
    except tarfile.TarError:
        return []
    return [
        found
        for each in programs
        for found in go_modules_of_file(blob, f"/{each.name}", each.offset_data, each.size)
    ]


def go_modules_of_file(path: Path, shown_as: str, start: int = 0, size: int | None = None) -> Artifacts:
    """A program's modules and its standard library, as syft would list them."""
    if not (size := path.stat().st_size if size is None else size):
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (header := data.find(_HEADER, start, start + size)) < 0:
            return []
        toolchain, end = _string(data, header + len(_HEADER))
        listed, _ = _string(data, end)
    modules = [("stdlib", toolchain)]
    for kind, name, version in re.findall(r"^(mod|dep|=>)\t(\S+)\t(\S+)", listed, re.MULTILINE):
        if kind == "=>":  # replaces the line before; a folder's name is no module's
            replaced, _ = modules.pop()
            name = replaced if name.startswith((".", "/")) else name
        modules.append((name, version))
    common = {"type": "go-module", "language": "go", "foundBy": "omnia-guest"}
    return [
        {
            "id": f"{shown_as} {name}",
            "name": name,
            "version": version,
            "locations": [{"path": shown_as}],
            **common,
        }
        for name, version in modules
    ]


def _string(data: mmap.mmap, at: int) -> tuple[str, int]:
    """A length in LEB128 and that many bytes. Returns them, and where they end."""
    size = 0
    for index, byte in enumerate(data[at : at + 4]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    start = at + index + 1
    return data[start : start + size].decode(errors="replace"), start + size


Json = dict[str, Any]
_ONLY_OURS = ("--override-default-catalogers", "dpkg-db-cataloger,go-module-binary-cataloger")
_SETTINGS = {
    "check-for-app-update": False,
    "file": {"metadata": {"selection": "none"}},
    "relationships": {"package-file-ownership": False},
    # The build host's own Go caches say nothing about the disk.
    "golang": {"search-local-mod-cache-licenses": False, "search-local-vendor-licenses": False},
}


@dataclass(frozen=True)
class Image:
    key: str
    name: str
    digest: str
    found: Json  # syft's own format


@dataclass(frozen=True)
class Syft:
    stages: cache.Stages
    offline: bool = False

    def tree(self, root: Path) -> Json:
        skip = ("--exclude", f"./{kubernetes.IMAGES}")
        found = self._scan(f"dir:{root}", "--base-path", root, *skip, *_ONLY_OURS)
        seen = {place["path"] for each in found["artifacts"] for place in each["locations"]}
        for name in (f"usr/bin/{name}" for name in (*bundled.NODE_PROGRAMS, "helm")):
            if f"/{name}" not in seen and (root / name).is_file():
                found["artifacts"] += go_modules_of_file(root / name, f"/{name}")
        return found

    def images(self, root: Path) -> list[Image]:
        index = root / kubernetes.IMAGES / "index"
        listed = map(str.split, index.read_text().splitlines() if index.exists() else [])
        return [self._image(root, index.with_name(key), name) for name, key in listed]

    def convert(self, document: Json, cyclonedx: Path, spdx: Path) -> None:
        with files.scratch(self.stages.folder) as work:
            (work / "in.json").write_text(json.dumps(document))
            outputs = ("-o", f"cyclonedx-json@1.6={cyclonedx}", "-o", f"spdx-json@2.3={spdx}")
            self._run("convert", work / "in.json", *outputs)

    def _image(self, root: Path, layout: Path, name: str) -> Image:
        """Cached by its digest: syft takes seconds to start, and images seldom change with the rest."""
        digest = json.loads((layout / "index.json").read_bytes())["manifests"][0]["digest"]

        def make(out: Path) -> None:
            (out / "syft.json").write_text(json.dumps(self._scan(f"oci-dir:{layout}")))

        key = tree.digest([digest, pinned.pins().syft.sha256, _SETTINGS])
        found = json.loads((self.stages.get("image-contents", key, make).path / "syft.json").read_bytes())
        if not any(each["type"] == "go-module" for each in found["artifacts"]):
            blobs = sorted(layout.glob("blobs/*/*"))
            found["artifacts"] += [each for blob in blobs for each in self._modules(root, blob)]
        return Image(layout.name, name, digest, found)

    def _modules(self, root: Path, blob: Path) -> Artifacts:
        with blob.open("rb") as file:
            if file.read(len(_ZSTD)) != _ZSTD:
                return go_modules_of_layer(blob)
        with files.scratch(self.stages.folder) as work:
            guest_tools.zstd(root, "--decompress", blob, "-o", work / "layer")
            return go_modules_of_layer(work / "layer")

    def _scan(self, *arguments: str | Path) -> Json:
        return dict(
            json.loads(self._run("scan", *arguments, "--select-catalogers", "-file", "-o", "syft-json"))
        )

    def _run(self, *arguments: str | Path) -> str:
        with files.scratch(self.stages.folder) as work:
            (work / "settings.yaml").write_text(json.dumps(_SETTINGS))
            argv = [*process.TIED, self._program, *arguments, "--config", work / "settings.yaml"]
            env = {"HOME": str(work), "TMPDIR": str(work), "XDG_CACHE_HOME": str(work)}
            return process.run(argv, stage=Stage.ARTIFACT, timeout=1800, env=env).stdout

    @cached_property
    def _program(self) -> Path:
        return pinned.program(pinned.pins().syft, offline=self.offline)
