"""Tell the host's faults from the disk's. After one, nothing was learnt, so no record is signed."""

import errno
import json
import platform
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

from ...core import files
from ...core.findings import Failure, Finding, Stage, errors
from . import console

_FILE = "host-fault.json"
_FULL_MIB = 16
_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DOCTOR = "Run `omnia-release doctor`, and mend what it or the message names."
STALE_BREAKPOINT = "the emulator ran an int3 that the kernel had already taken out of its code"


class HostFault(Failure):
    """`at_start` marks a guest that never got going, which another accelerator may mend."""

    def __init__(self, seen: str, fix: str = _DOCTOR, field: str = "host", at_start: bool = False) -> None:
        self.seen, self.fix, self.field, self.at_start = seen.rstrip("."), fix, field, at_start
        message = f"A fault of the host {platform.node()}, not of the disk: {self.seen}."
        super().__init__(Finding(Stage.PROVIDER, message, fix, field=field))


class EmulatorRace(HostFault):
    """A matter of chance, so another boot will probably not meet it."""


class Watched(Protocol):
    def running(self) -> bool: ...

    def console(self) -> str | None: ...

    def host_trouble(self) -> str | None:
        """What the hypervisor shows to have stopped the guest, unless the guest did so itself."""


def behind(
    error: Exception, machines: Mapping[str, Watched], folders: Iterable[Path], *, at_start: bool
) -> HostFault | None:
    """The host's fault that a failed check met, if any. Ask before the guests' files are removed."""
    if full := full_disk(folders):
        return full
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        return HostFault(str(error), "Free what has run out, and run again.")
    raced = []
    for name, machine in machines.items():
        if (trouble := machine.host_trouble()) == STALE_BREAKPOINT:
            raced.append(name)
        elif trouble:
            fix = "Check the host's free memory and disk, and its kernel log; then run again."
            return HostFault(f"{name}: {trouble}", fix, at_start=at_start)
    if raced and not _others_failed(error, machines, raced):
        fix = "Run again, or use KVM, or QEMU 8.1 or later."
        return EmulatorRace(f"{', '.join(raced)}: {STALE_BREAKPOINT}", fix)
    if isinstance(error, HostFault):
        return error
    # A guest that switched itself off fails the hypervisor's calls too, and that is the disk's doing.
    if isinstance(error, Failure) and all(machine.running() for machine in machines.values()):
        for each in errors(error.findings):
            if each.stage is Stage.PROVIDER:
                return HostFault(each.message, each.fix, each.field or "host", at_start)
    return None


def _others_failed(error: Exception, machines: Mapping[str, Watched], raced: list[str]) -> bool:
    """One guest's race does not excuse another's failure."""
    named = {name for name in machines if name in str(error)}
    consoles = (machine.console() or "" for name, machine in machines.items() if name not in raced)
    return bool(named and named.isdisjoint(raced)) or any(
        console.scan(each, console.FATAL) for each in consoles
    )


def full_disk(folders: Iterable[Path]) -> HostFault | None:
    for folder in folders:
        if (free := shutil.disk_usage(folder).free >> 20) < _FULL_MIB:
            seen = f"the disk of {folder} is full, with {free} MiB free"
            return HostFault(seen, "Free some space, or move OMNIA_GUEST_STATE.", "disk")
    return None


def report(fault: HostFault, workdir: Path) -> None:
    """From a worker to the runner, which then stops the lab."""
    files.write_json(workdir / _FILE, [fault.seen, fault.fix, fault.field, fault.at_start])


def reported(workdir: Path) -> HostFault | None:
    return HostFault(*json.loads((workdir / _FILE).read_text())) if (workdir / _FILE).exists() else None
