"""What a reader collects from one definition: facts, the lines that state them, and remarks."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ....core.findings import Failure, Finding, Severity, Stage, errors
from ....profiles.check import HardwareFacts

SHOWN_FACTS = (
    *("arch", "firmware", "secure_boot", "machine", "disk_controller", "nic_models"),
    *("cpu_model", "vcpus", "memory_mib", "guest_agent"),
)

# Settings that fit the profile, and yet can cost a control plane its node or its data.
_RISKS = {
    "boot": "The network is before the disk in the boot order: Omnia's boot service may provision the VM.",
    "boot without disk": "The boot order has a NIC and no disk: Omnia's boot service may provision the VM.",
    "balloon": "The balloon may hold the VM below its memory, and the kubelet counts on all of it.",
    "cache": "The cache mode `unsafe` ignores flushes, so a crash of the host can corrupt etcd.",
}


@dataclass
class Definition:
    path: Path
    source: Literal["libvirt", "proxmox"]
    name: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int | None] = field(default_factory=dict)  # by fact
    remarks: list[Finding] = field(default_factory=list)
    boot_disk: str | None = None  # as the definition names it: vda, scsi0
    required_flags: list[str] = field(default_factory=list)  # the VM does not start on a CPU without them

    @property
    def facts(self) -> HardwareFacts:
        return HardwareFacts(source=self.source, **self.values)

    def state(self, fact: str, value: object, line: int | None) -> None:
        self.values[fact], self.lines[fact] = value, line

    def warn(self, field: str, message: str, fix: str, line: int | None) -> None:
        where: dict[str, Any] = {"node": self.name, "field": field, "file": str(self.path), "line": line}
        self.remarks.append(Finding(Stage.PROFILE, message, fix, Severity.WARNING, **where))

    def risk(self, field: str, fix: str, line: int | None) -> None:
        self.warn(field.split()[0], _RISKS[field], fix, line)

    def number(self, field: str, text: str, line: int | None) -> int:
        """A whole number. One that is not is recorded, for `done` to report."""
        if re.fullmatch(r"\+?[0-9]{1,18}", text.strip()):
            return int(text)
        message = f"{field} must be a whole number, but is {text.strip()[:40]!r}."
        where: dict[str, Any] = {"field": field, "file": str(self.path), "line": line}
        self.remarks.append(Finding(Stage.INPUT, message, "Write it in digits alone.", **where))
        return 0

    def done(self) -> "Definition":
        if unreadable := errors(self.remarks):
            raise Failure(*unreadable)
        return self


def not_a_definition(path: Path, why: str, line: int | None = None, column: int | None = None) -> Failure:
    fix = "Give one VM's definition: the output of `virsh dumpxml NAME` or of `qm config VMID --current`."
    return Failure(Finding(Stage.INPUT, why, fix, file=str(path), line=line, column=column))


def machine_family(name: str) -> str:
    if "q35" in name:
        return "q35"
    return "i440fx" if re.match(r"pc$|pc-(i440fx|\d)|rhel[56]", name) else "other"
