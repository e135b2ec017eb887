"""The stages from the root tree to the two disk files and their inspection."""

import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from ..core import events, files
from . import host, inspection, programs, qcow2, tree
from .pipeline import Pipeline

_FILE = "file"


@dataclass(frozen=True)
class Made:
    path: Path  # in the cache
    sha256: str


class Formats:
    """The raw disk is assembled in `work`, and only if a format is not cached."""

    def __init__(self, pipeline: Pipeline, work: Path) -> None:
        self._pipeline, self._work, self._key = pipeline, work, pipeline.keys["root"]

    @cached_property
    def raw(self) -> Path:
        self._pipeline.write_raw(self._work / "disk.raw")
        return self._work / "disk.raw"

    def qcow2(self) -> Made:
        def write(to: Path) -> None:
            raw = self.raw
            with events.step("Write the qcow2"):
                qcow2.write(raw, to)

        return self._stage("qcow2", tree.digest([self._key, zlib.ZLIB_RUNTIME_VERSION]), write)

    def zstd(self) -> Made:
        def write(to: Path) -> None:
            raw, root = self.raw, self._pipeline.root / "tree"
            with events.step("Compress the raw disk"):
                # The guest's own zstd, whose output does not depend on the number of threads.
                programs.run(root, root / "usr/bin/zstd", "-q", "-3", "-T0", raw, "-o", to)

        return self._stage("zstd", self._key, write)

    def inspection(self, disk: Made) -> Made:
        traces = host.traces(self._pipeline.settings, self._pipeline.inputs.site)

        def write(to: Path) -> None:
            kernel = self._pipeline.base / "tree"
            with events.step("Inspect the disk"):
                accelerators = self._pipeline.settings.accelerators
                result = inspection.inspect(disk.path, disk.sha256, traces, self._work, accelerators, kernel)
                files.write_json(to, result.model_dump())

        return self._stage("inspection", tree.digest([self._key, disk.sha256, asdict(traces)]), write)

    def _stage(self, name: str, key: str, write: Callable[[Path], object]) -> Made:
        entry = self._pipeline.stages.get(name, key, lambda out: write(out / _FILE))
        return Made(entry.path / _FILE, entry.files[_FILE])
