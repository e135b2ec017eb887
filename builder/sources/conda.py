"""Pinned conda-forge packages, fetched by channel name. Nothing is solved and no script is run."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from ...core import process
from ...core.findings import Failure, Stage
from ...core.secrets import Url
from ..store import cache, pool
from . import download
from .lock import CondaPackage

__all__ = ["CondaPackage", "extract", "fetch", "unpacked"]
_EXTRACT = "import sys; from rattler.package_streaming import extract; extract(*sys.argv[1:])"


def fetch(package: CondaPackage, *, offline: bool = False) -> Path:
    return pool.obtain(package.filename, package.sha256, lambda to: _download(package, to), offline=offline)


def extract(package: CondaPackage, to: Path, *, offline: bool = False) -> None:
    # rattler tells the format from the file's name.
    named = to.with_name(package.filename)
    named.symlink_to(fetch(package, offline=offline))
    try:
        # In a process of its own, as rattler would hold up every other thread of ours.
        argv: process.Argv = [*process.TIED, "nice", sys.executable, "-P", "-c", _EXTRACT, named, to]
        process.run(argv, stage=Stage.ARTIFACT, timeout=1800)
    finally:
        named.unlink()


def unpacked(package: CondaPackage, *, offline: bool = False) -> Path:
    """A cached folder with the package's files; its programs are in `bin/`."""
    stages = cache.Stages(cache.folder())
    entry = stages.get(
        package.name, package.sha256, lambda out: extract(package, out / "files", offline=offline)
    )
    return entry.path / "files"


def _download(package: CondaPackage, to: Path) -> None:
    from rattler import Channel

    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Url(alias) / package.channel if alias else Url(Channel(package.channel).base_url)
    fix = "Check the channel, or set CONDA_CHANNEL_ALIAS to a mirror that has the package."
    try:
        download.fetch(channel / package.subdir / package.filename, to, fix=fix)
    except Failure as failure:
        raise Failure(*(replace(each, field=package.name) for each in failure.findings)) from None
