"""Build a candidate: both disks, the seed, the lock and signed provenance, whole or not at all."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ..core import events, files
from ..core.findings import Failure, Finding, Stage
from ..evidence import layout
from ..evidence.signing.keys import Signer
from ..evidence.statements import hardening as hardening_statement
from ..evidence.statements import provenance as statement
from ..profiles import catalog
from ..seed import nocloud
from . import contents, hardening, inputs, provenance
from .image import host, inspection
from .pipeline import Formats, Made, Pipeline
from .sources.lock import Lock
from .sources.settings import BuildSettings
from .store import pruning

__all__ = ["BuildSettings", "build", "rootfs"]


def build(settings: BuildSettings, out: Path, signer: Signer) -> str:
    """Returns the build id."""
    started = datetime.now(UTC)
    layout.release_name(settings.version)
    require_empty(out)
    rules = contents.load_rules(settings)
    seen: list[events.Event] = []
    # The folder is made first, so that a place that cannot be written is found at once.
    with (
        events.listening(seen.append),
        files.staged(out.absolute()) as folder,
        opened(settings, out) as pipeline,
    ):
        with files.scratch(pipeline.stages.folder) as work, ThreadPoolExecutor(3) as beside:
            formats = Formats(pipeline, work)
            disk = formats.qcow2()
            # guestfs keeps one core busy, so the other work gets the rest.
            written = beside.submit(
                copy_context().run, lambda: write_reproducible(pipeline, disk, formats.zstd(), folder)
            )
            listed = beside.submit(copy_context().run, contents.gather, pipeline, rules)
            judged = beside.submit(copy_context().run, hardening.gather, pipeline)
            report = formats.inspection(disk).path.read_bytes()
            disks = written.result()
            gathered, scanned = listed.result(), judged.result()
        with events.step("Sign the candidate"):
            catalog.export(folder / layout.PROFILES)
            files.write(folder / inspection.RESULT, report)
            contents.write(gathered, folder, signer, settings.version)
            tools = {"guestfs": inspection.Result.model_validate_json(report).guestfs}
            tools |= contents.versions(gathered)
            if scanned:
                name = layout.qcow2(settings.version)
                hardening_statement.write(folder, {name: disks[name]}, scanned.hardening, signer)
                ran = (scanned.hardening.scanner, scanned.hardening.content)
                tools |= {each.name: each.version for each in ran}
                if not settings.lock:  # one that was given stays as it is
                    write_lock(pipeline.lock.model_copy(update={"hardening": scanned.packages}), folder)
            described = provenance.describe(pipeline.inputs, settings.version, started, tools)
            stages = [(each.message, each.seconds or 0) for each in seen if each.kind == "done"]
            statement.write(folder, replace(described, stages=stages), signer, disks)
    return pipeline.inputs.build_id


def rootfs(settings: BuildSettings | None = None) -> Path:
    """The finished root tree, in the cache. Read it or copy it, and never change it."""
    if os.geteuid():
        message = "A root tree with the guest's owners can be kept by root alone."
        raise Failure(Finding(Stage.ARTIFACT, message, "Run it with sudo."))
    with opened(settings or BuildSettings()) as pipeline:
        return pipeline.owned_tree()


@contextmanager
def opened(settings: BuildSettings, out: Path | None = None) -> Iterator[Pipeline]:
    host.require_ability()
    limit = pruning.default_limit() if settings.cache_limit is None else settings.cache_limit
    started = time.time() - 1  # a file system's clock is coarser than ours
    with host.explaining_a_full_disk(out), pruning.using():
        with events.step("Lock and fetch the inputs"):
            settled = inputs.settle(settings)
        yield Pipeline(settings, settled)
    pruning.after_build(limit, started)


def write_reproducible(pipeline: Pipeline, qcow2: Made, raw: Made, folder: Path) -> dict[str, str]:
    """The files that the lock determines, byte for byte. Returns the disks' digests, as they were made."""
    version = pipeline.settings.version
    disks = {layout.qcow2(version): qcow2, layout.raw(version): raw}
    # Copies, not links: a change to the candidate must not reach the cache.
    for name, source in disks.items():
        shutil.copyfile(source.path, folder / name)
        (folder / name).chmod(0o644)
    nocloud.write_boot_seed(folder / layout.SEED)
    write_lock(pipeline.lock, folder)
    return {name: source.sha256 for name, source in disks.items()}


def write_lock(lock: Lock, folder: Path) -> None:
    scanner = {"hardening": [each.model_dump() for each in lock.hardening]} if lock.hardening else {}
    files.write_json(folder / layout.LOCK, lock.model_dump() | scanner)


def require_empty(out: Path) -> None:
    files.require_empty(out, follow_link=False)
