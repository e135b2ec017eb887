"""The command that checks this host."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app

app = new_app("")


@command(app, "doctor", "omnia-release doctor")
def doctor(dist: Annotated[Path, typer.Option(help="Where releases will go.")] = Path("dist")) -> Result:
    """Name what this host lacks, and show its accelerator, free memory and free disk."""
    from ...qualify import accelerator, doctor

    host = doctor.gather(dist)
    chosen = accelerator.detect() if host.tools["qemu-system-x86_64"] else None
    rows = [
        ["tools", f"{sum(host.tools.values())} of {len(host.tools)} found"],
        ["accelerator", f"{chosen.name}: {chosen.reason}" if chosen else "unknown without QEMU"],
        ["free memory", f"{host.memory_gib} GiB"],
        *(["free disk", f"{free} GiB for {folder}"] for folder, free in host.disk_gib.items()),
    ]
    data = asdict(host) | {"accelerator": chosen and chosen.name}
    return Result(data, doctor.judge(host), [Table(["check", "result"], rows)])
