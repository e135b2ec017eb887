"""The command that checks this host."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from .lab_options import Accelerator

app = new_app("")


@command(app, "doctor", "omnia-release doctor")
def doctor(
    dist: Annotated[Path, typer.Option(help="Where releases will go.")] = Path("dist"),
    accelerator: Accelerator = "auto",
) -> Result:
    """Name what this host lacks, and show its accelerator, free memory and free disk."""
    from ...core.findings import Failure
    from ...qualify import doctor
    from ...qualify.lab.accelerator import choose

    host = doctor.gather(dist)
    chosen, findings = None, doctor.judge(host)
    try:
        if host.tools["qemu-system-x86_64"] or accelerator == "kvm":
            chosen = choose(accelerator)
    except Failure as failure:
        findings = [*failure.findings, *findings]
    rows = [
        ["tools", f"{sum(host.tools.values())} of {len(host.tools)} found"],
        ["accelerator", f"{chosen.name}: {chosen.reason}" if chosen else "none"],
        ["free memory", f"{host.memory_gib} GiB"],
        *(["free disk", f"{free} GiB for {folder}"] for folder, free in host.disk_gib.items()),
    ]
    data = asdict(host) | {
        "refusals": [each.message for each in host.refusals],
        "accelerator": chosen and chosen.name,
        "accelerator_reason": chosen and chosen.reason,
    }
    return Result(data, findings, [Table(["check", "result"], rows)])
