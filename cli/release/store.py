"""Commands for the package pool and the cache."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from .build import SourceOptions

app = new_app("")
pool = new_app(
    "Carry a lock's downloads to a host with no network.",
    "omnia-release pool export --lock dist/latest/lock.json --out pool.tar",
    "omnia-release pool import pool.tar",
)
cache = new_app(
    "See and limit what builds keep.", "omnia-release cache show", "omnia-release cache prune --limit 5G"
)
app.add_typer(pool, name="pool")
app.add_typer(cache, name="cache")
_PRUNE_WAIT_SECONDS = 5


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


@command(pool, "export", "omnia-release pool export --lock dist/latest/lock.json --out pool.tar")
def export(
    lock: Annotated[Path, typer.Option(metavar="FILE", help="The lock.json whose inputs to export.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The tar file to write.")],
    options: SourceOptions,
) -> Result:
    """Write all that an offline build of a lock needs to one file."""
    from ...builder import contents, transfer
    from ...builder.sources import lock as locks
    from ...core import events

    locked, settings = locks.load(lock), options.settings()
    with events.step("Fetch and pack the lock's inputs"):
        moved = transfer.export(locked, contents.tools(), settings, out)
    data = {"pool": str(out), "files": moved.files, "bytes": moved.size}
    return Result(data, show=[f"Wrote {out}: {moved.files} files, {_megabytes(moved.size)}."])


@command(pool, "import", "omnia-release pool import pool.tar")
def take_in(archive: Annotated[Path, typer.Argument(help="What `pool export` wrote.")]) -> Result:
    """Add an exported pool's files to this host's pool, checking each."""
    from ...builder import transfer
    from ...core import events

    with events.step("Check and store the files"):
        moved = transfer.take_in(archive)
    said = f"The pool has all {moved.files} files of {archive}, {_megabytes(moved.size)}."
    return Result({"files": moved.files, "bytes": moved.size}, show=[said])


@command(cache, "show", "omnia-release cache show")
def show() -> Result:
    """Show where the cache is, and its size."""
    from ...builder.store import pruning
    from ...core import paths

    items = pruning.items()
    sizes = {f"{kind}s": [i.size for i in items if i.kind == kind] for kind in ("stage", "download")}
    data = {kind: {"count": len(found), "bytes": sum(found)} for kind, found in sizes.items()}
    rows = [[kind, len(found), _megabytes(sum(found))] for kind, found in sizes.items()]
    folder = str(paths.cache_dir())
    return Result({"cache": folder, **data}, show=[folder, Table(["kind", "count", "size"], rows)])


@command(cache, "prune", "omnia-release cache prune --limit 5G", "omnia-release cache prune --limit 0")
def prune(
    limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="What may stay; 0 removes all. Default: 20G.")
    ] = None,
) -> Result:
    """Remove what was used longest ago, stages before downloads, until the cache fits."""
    from ...builder.store import pruning

    size = pruning.default_limit() if limit is None else pruning.parse_size(limit, "--limit")
    removed = pruning.prune(size, wait=_PRUNE_WAIT_SECONDS)
    freed, left = (sum(item.size for item in items) for items in (removed, pruning.items()))
    said = f"Removed {len(removed)} entries, {_megabytes(freed)}. {_megabytes(left)} are left."
    return Result({"removed": len(removed), "freed_bytes": freed, "bytes": left}, show=[said])
