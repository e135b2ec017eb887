"""The stages from the root tree to the two disk files and their inspection."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from ..core import events, files
from . import host, inspection, programs, qcow2, tree
from .pipeline import Pipeline

_FILE = "file"


@dataclass(frozen=True)
class Disks:
    qcow2: Path
    raw_zst: Path
    inspection: Path


def make(pipeline: Pipeline) -> Disks:
    def stage(name: str, title: str, key: str, write: Callable[[Path], object]) -> tuple[Path, str]:
        def timed(out: Path) -> None:
            if name != "inspection":
                raw()
            with events.step(title):
                write(out / _FILE)

        entry = pipeline.stages.get(name, key, timed)
        return entry.path / _FILE, entry.files[_FILE]

    @cache
    def raw() -> Path:
        pipeline.write_raw(work / "disk.raw")
        return work / "disk.raw"

    def inspect(to: Path) -> None:
        files.write_json(to, inspection.inspect(disk, sha256, traces, work).model_dump())

    def compress(to: Path) -> None:
        write_zstd(pipeline.root / "tree", raw(), to)

    key, traces = pipeline.keys["root"], host.traces(pipeline.settings, pipeline.inputs.site)
    with files.scratch(pipeline.stages.folder) as work, ThreadPoolExecutor(1) as beside:
        disk, sha256 = stage("qcow2", "Write the qcow2", key, lambda to: qcow2.write(raw(), to))
        # guestfs keeps one core busy, so zstd gets the others.
        compressed = beside.submit(copy_context().run, stage, "zstd", "Compress the raw disk", key, compress)
        result, _ = stage(
            "inspection", "Inspect the disk", tree.digest([key, sha256, asdict(traces)]), inspect
        )
        return Disks(disk, compressed.result()[0], result)


def write_zstd(root: Path, raw: Path, to: Path) -> None:
    """With the guest's own zstd, whose output does not depend on the number of threads."""
    programs.run(root, root / "usr/bin/zstd", "-q", "-3", "-T0", raw, "-o", to)
