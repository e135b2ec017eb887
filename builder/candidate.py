"""Build a candidate: both disks, the seed, the lock and signed provenance, whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ..core import events, files
from ..core.findings import Failure, Finding, Stage
from ..evidence import layout
from ..evidence import provenance as statement
from ..evidence.keys import Signer
from ..profiles import catalog
from ..seed import nocloud
from . import formats, host, inputs, inspection, provenance
from .pipeline import Pipeline
from .settings import BuildSettings

__all__ = ["BuildSettings", "build", "rootfs"]


def build(settings: BuildSettings, out: Path, signer: Signer) -> str:
    """Returns the build id."""
    started = datetime.now(UTC)
    layout.release_name(settings.version)
    require_empty(out)
    with opened(settings) as pipeline:
        disks = formats.make(pipeline)
        with events.step("Write and sign the candidate"), files.staged(out.absolute()) as folder:
            write_reproducible(pipeline, disks, folder)
            catalog.export(folder / layout.PROFILES)
            files.write(folder / inspection.RESULT, disks.inspection.read_bytes())
            tools = {"guestfs": inspection.Result.model_validate_json(disks.inspection.read_bytes()).guestfs}
            statement.write(
                folder, provenance.describe(pipeline.inputs, settings.version, started, tools), signer
            )
    return pipeline.inputs.build_id


def rootfs(settings: BuildSettings | None = None) -> Path:
    """The finished root tree, in the cache. Read it or copy it, and never change it."""
    with opened(settings or BuildSettings()) as pipeline:
        return pipeline.root / "tree"


@contextmanager
def opened(settings: BuildSettings) -> Iterator[Pipeline]:
    host.require_ability()
    with events.step("Lock and fetch the inputs"):
        settled = inputs.settle(settings)
    yield Pipeline(settings, settled)


def write_reproducible(pipeline: Pipeline, disks: formats.Disks, folder: Path) -> None:
    """The files that the lock determines, byte for byte."""
    version = pipeline.settings.version
    # Copies, not links: a change to the candidate must not reach the cache.
    for source, name in ((disks.qcow2, layout.qcow2(version)), (disks.raw_zst, layout.raw(version))):
        shutil.copyfile(source, folder / name)
        (folder / name).chmod(0o644)
    nocloud.write_boot_seed(folder / layout.SEED)
    files.write_json(folder / layout.LOCK, pipeline.lock.model_dump())


def require_empty(out: Path) -> None:
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        fix = "Choose a new folder, or remove that one."
        raise Failure(Finding(Stage.INPUT, f"{out} exists, and is not an empty folder.", fix, field="--out"))
