"""Pinned conda-forge packages, fetched by channel name. Nothing is solved and no script is run."""

import asyncio
import os
from pathlib import Path

from ..core.findings import Failure, Finding, Stage
from . import cache, pool
from .lock import CondaPackage

__all__ = ["CondaPackage", "extract", "fetch", "unpacked"]


def fetch(package: CondaPackage, *, offline: bool = False) -> Path:
    return pool.obtain(package.filename, package.sha256, lambda to: _download(package, to), offline=offline)


def extract(package: CondaPackage, to: Path, *, offline: bool = False) -> None:
    from rattler import package_streaming

    # rattler tells the format from the file's name.
    named = to.with_name(package.filename)
    named.symlink_to(fetch(package, offline=offline))
    try:
        package_streaming.extract(named, to)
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
    from rattler import Channel, ChannelConfig, package_streaming
    from rattler.networking import Client

    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Channel(package.channel, ChannelConfig(alias.rstrip("/") + "/") if alias else None)
    url = f"{channel.base_url.rstrip('/')}/{package.subdir}/{package.filename}"
    try:
        asyncio.run(package_streaming.download_to_path(Client.default_client(timeout=1800), url, to))
    except Exception as error:  # rattler's errors share no base class
        message = f"Cannot fetch {package.filename} from {package.channel}: {error}"
        fix = "Check the network, or set CONDA_CHANNEL_ALIAS to a mirror."
        raise Failure(Finding(Stage.ARTIFACT, message, fix, field=package.name)) from error
