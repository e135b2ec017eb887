"""Fit scenarios to the host before the first boot: how many at once, and with which lab adjustments."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.findings import Finding, Stage, raise_on_errors
from ...inventory.site import LabAdjustment
from ..scenarios.scenario import Scenario
from .provider import Setup

# Beyond the guest's own memory: QEMU, and under emulation its cache of translated code.
OVERHEAD_MIB = {"kvm": 256, "tcg": 1024}
DISK_MIB_A_GUEST = 2048  # what a configured guest writes to its overlay, with room to spare


@dataclass(frozen=True)
class Host:
    cores: int
    memory_mib: int  # available
    disk_mib: int  # free


@dataclass(frozen=True)
class Fit:
    scenarios: list[Scenario]
    adjustments: dict[str, list[LabAdjustment]]
    workers: int


def of_host(folder: Path) -> Host:
    available = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    return Host(len(os.sched_getaffinity(0)), int(available[0]) >> 10, shutil.disk_usage(folder).free >> 20)


def fit(
    scenarios: Sequence[Scenario], setup: Setup, host: Host, most: int | None, resize: bool = True
) -> Fit:
    if not setup.local:
        return Fit(list(scenarios), {}, 1)
    emulated = setup.accelerator == "tcg"
    raise_on_errors(finding for each in scenarios for finding in _shortages([each], setup, host))
    # An emulated vCPU keeps a core busy, and more guests gain more from the cores than more vCPUs do.
    workers = min(len(scenarios), most or max(1, host.cores // (1 if emulated else 2)))
    largest = sorted(scenarios, key=lambda each: _memory([each], setup), reverse=True)
    while _shortages(largest[:workers], setup, host):
        workers -= 1
    fitted, adjustments = [], {}
    for scenario in scenarios:
        own: list[LabAdjustment] = ["patience"] if emulated else []
        if resize and emulated and sum(guest.vcpus for guest in scenario.guests) * workers > host.cores:
            scenario = scenario.model_copy(update={"guests": [each.but(vcpus=1) for each in scenario.guests]})
        if any(guest.vcpus == 1 for guest in scenario.guests):
            own.append("one-vcpu")
        fitted.append(scenario)
        adjustments[scenario.name] = own
    return Fit(fitted, adjustments, workers)


def _memory(scenarios: Sequence[Scenario], setup: Setup) -> int:
    return sum(
        guest.memory_mib + OVERHEAD_MIB[setup.accelerator] for each in scenarios for guest in each.guests
    )


def _shortages(together: Sequence[Scenario], setup: Setup, host: Host) -> list[Finding]:
    needs = {
        "memory": (_memory(together, setup), host.memory_mib),
        "disk": (DISK_MIB_A_GUEST * sum(len(each.guests) for each in together), host.disk_mib),
    }
    return [
        Finding(
            Stage.PROVIDER,
            f"The scenario {together[0].name} needs {needed} MiB of {what}; this host has {free} MiB free.",
            f"Free some {what}, or use a larger host.",
            field=what,
            expected=needed,
            found=free,
        )
        for what, (needed, free) in needs.items()
        if needed > free
    ]
