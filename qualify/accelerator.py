"""KVM where it really works, emulation otherwise."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Literal

from ..core import process
from ..core.findings import Failure, Stage

EMULATOR = "qemu-system-x86_64"
PROBE_SECONDS = 4
Name = Literal["kvm", "tcg"]


@dataclass(frozen=True)
class Accelerator:
    name: Name
    reason: str


@cache
def detect() -> Accelerator:
    """Some nested hosts open /dev/kvm and then hang the guest, so only a finished probe counts."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return Accelerator("tcg", "/dev/kvm is missing, or this user may not open it")
    if problem := probe("kvm", PROBE_SECONDS):
        return Accelerator("tcg", f"/dev/kvm opens, but {problem}")
    return Accelerator("kvm", "a test VM ran its firmware to the end on /dev/kvm")


def probe(accelerator: str, seconds: float) -> str | None:
    """What kept a diskless VM from running SeaBIOS to its end, if anything."""
    argv = [
        *(*process.TIED, EMULATOR, "-accel", accelerator, "-machine", "q35", "-m", "32"),
        *("-nodefaults", "-display", "none", "-no-reboot", "-boot", "reboot-timeout=0"),
        *("-chardev", "stdio,id=debug", "-device", "isa-debugcon,iobase=0x402,chardev=debug"),
    ]
    try:
        ran = process.run(argv, stage=Stage.PROVIDER, timeout=seconds, check=False)
    except Failure:
        return f"a test VM did not finish its firmware in {seconds:g} s"
    if "No bootable device" in ran.stdout:
        return None
    said = ran.stderr.strip().splitlines() or [f"exit code {ran.returncode}"]
    return f"a test VM did not start: {said[-1]}"
