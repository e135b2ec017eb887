"""KVM where it has all that the guests need, emulation otherwise.

No guest code runs to find out, so the answer does not depend on how busy the host is.
"""

import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from ...core import process
from ...core.findings import Failure, Stage
from ...profiles import catalog
from .host_faults import HostFault

EMULATOR = "qemu-system-x86_64"
PROBE_SECONDS = 120  # only for a QEMU that hangs: it answers in a tenth of a second
Name = Literal["kvm", "tcg"]
Choice = Literal["auto", "kvm", "tcg"]
_KVM = Path("/dev/kvm")
_QUESTIONS = (
    {"execute": "qmp_capabilities"},
    {"execute": "query-cpu-model-expansion", "arguments": {"type": "full", "model": {"name": "max"}}},
    {"execute": "quit"},
)


@dataclass(frozen=True)
class Accelerator:
    name: Name
    reason: str


@dataclass(frozen=True)
class Answer:
    """What a paused QEMU said."""

    refusal: str | None = None
    flags: frozenset[str] = frozenset()  # the CPU flags that it can give a guest


@dataclass(frozen=True)
class Facts:
    virtualization: bool  # the host's CPU shows vmx or svm
    plain: Answer
    with_smm: Answer


def choose(wanted: str = "auto", flags: Collection[str] = ()) -> Accelerator:
    """Raises `HostFault` if what is wanted cannot work. `flags` are those that guests are to have."""
    found = Accelerator("tcg", "asked for") if wanted == "tcg" else detect()
    if found.name == "kvm" and not _profile_flags().issuperset(flags):
        found = judge(gather(), {*_profile_flags(), *flags})
    if wanted == "kvm" and found.name != "kvm":
        fix = "Use a host where KVM works, or emulate with --accelerator tcg."
        raise HostFault(f"KVM was asked for, but {found.reason}", fix, field="accelerator")
    if found.name == "tcg" and (problem := probe("tcg", PROBE_SECONDS)):
        raise HostFault(problem, "Reinstall the package qemu-system-x86.", field="qemu")
    return found


def in_order(wanted: str) -> tuple[Name, ...]:
    """The accelerators to try: only `auto` may go on in emulation."""
    chosen = choose(wanted).name
    return ("kvm", "tcg") if (wanted, chosen) == ("auto", "kvm") else (chosen,)


@cache
def detect() -> Accelerator:
    return judge(gather(), _profile_flags())


@cache
def gather() -> Facts:
    virtualization = bool(re.search(r"^flags.*\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.M))
    try:
        os.close(os.open(_KVM, os.O_RDWR))
    except OSError as error:
        closed = Answer(f"{_KVM} does not open ({error.strerror})")
        return Facts(virtualization, closed, closed)
    return Facts(virtualization, ask("kvm"), ask("kvm", smm=True))


def judge(facts: Facts, flags: Collection[str]) -> Accelerator:
    lacks = [] if facts.virtualization else ["the CPU shows no hardware virtualization (vmx or svm)"]
    if facts.plain.refusal:
        return Accelerator("tcg", "; ".join([facts.plain.refusal, *lacks]))
    if facts.with_smm.refusal:
        lacks.append(f"Secure Boot needs SMM, and with it {facts.with_smm.refusal}")
    if missing := sorted(set(flags) - facts.plain.flags):
        lacks.append(f"this KVM cannot give a guest the CPU flags {', '.join(missing)}")
    if lacks:
        return Accelerator("tcg", "; ".join(lacks))
    return Accelerator("kvm", "the CPU has hardware virtualization, and KVM offers SMM and each CPU flag")


def probe(accelerator: str, seconds: float) -> str | None:
    """What kept QEMU from making a VM with this accelerator, if anything."""
    return ask(accelerator, seconds=seconds).refusal


def ask(accelerator: str, *, smm: bool = False, seconds: float = PROBE_SECONDS) -> Answer:
    machine = f"q35,smm={'on' if smm else 'off'}"
    argv = [*process.TIED, EMULATOR, "-accel", accelerator, "-machine", machine, "-m", "32", "-S"]
    argv += ["-nodefaults", "-display", "none", "-qmp", "stdio"]
    questions = "".join(f"{json.dumps(each)}\n" for each in _QUESTIONS)
    try:
        return read(process.run(argv, stage=Stage.PROVIDER, timeout=seconds, input=questions, check=False))
    except Failure:
        return Answer(f"QEMU did not finish making a paused VM in {seconds:g} s")


def read(ran: process.Completed) -> Answer:
    replies = (json.loads(line) for line in ran.stdout.splitlines() if line.startswith('{"return"'))
    model = next((reply["return"]["model"] for reply in replies if reply["return"]), None)
    if ran.returncode or not model:
        lines = ran.stderr.strip().splitlines()
        said = [line for line in lines if ": warning: " not in line] or [f"exit code {ran.returncode}"]
        return Answer(f"QEMU did not start ({' '.join(said[-2:])})")
    return Answer(flags=frozenset(re.sub("[.-]", "_", n) for n, on in model["props"].items() if on is True))


def _profile_flags() -> set[str]:
    return {flag for path in catalog.profile_files() for flag in catalog.profile(str(path)).cpu.flags}
