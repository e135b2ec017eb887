"""Check that this host can build and qualify a release."""

import importlib.util
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import paths, process
from ..core.findings import Failure, Finding, Owner, Severity, Stage
from ..core.process import namespaces
from .lab import enclosure

GIB = 1024**3
NEEDED_MEMORY_GIB = 3
NEEDED_DISK_GIB = 10

# What we use, and the Debian package that has it. A name with a slash is a file pattern.
TOOLS = {
    "bwrap": "bubblewrap",
    "dnsmasq": "dnsmasq-base",
    "ip": "iproute2",
    "qemu-img": "qemu-utils",
    "qemu-system-x86_64": "qemu-system-x86",
    "readelf": "binutils",
    "ssh-keygen": "openssh-client",
    "unshare": "util-linux",
    "zstd": "zstd",
    "/usr/share/keyrings/debian-archive-keyring.*": "debian-archive-keyring",
    "/usr/share/OVMF/OVMF_VARS_4M.ms.fd": "ovmf",
    "/usr/lib/*/libvirt/connection-driver/libvirt_driver_qemu.so": "libvirt-daemon-driver-qemu",
    "/usr/lib/python3/dist-packages/guestfs.py": "python3-guestfs",
}
MODULES = ["diskimage_builder", "libvirt", "pytest", "rattler"]


@dataclass(frozen=True)
class Host:
    tools: dict[str, bool]
    modules: dict[str, bool]
    root: bool
    memory_gib: float
    disk_gib: dict[str, float]  # free, by folder
    refusals: tuple[Finding, ...] = ()  # of namespaces and network devices


def gather(dist: Path) -> Host:
    return Host(
        tools={tool: _present(tool) for tool in TOOLS},
        modules={module: importlib.util.find_spec(module) is not None for module in MODULES},
        root=os.geteuid() == 0,
        memory_gib=_available_memory_gib(),
        disk_gib={str(folder): _free_gib(folder) for folder in (dist.absolute(), paths.cache_dir())},
        refusals=refusals() if _present("unshare") else (),
    )


def refusals() -> tuple[Finding, ...]:
    """Why this user cannot build and boot here."""
    try:
        namespaces.require(other_users=True)
        enclosure.require_network()
    except Failure as failure:
        return tuple(failure.findings)
    return ()


def judge(host: Host) -> list[Finding]:
    findings = [
        _finding(tool, f"{tool} is missing.", f"sudo apt-get install --no-install-recommends {TOOLS[tool]}")
        for tool, present in host.tools.items()
        if not present
    ]
    findings += [
        _finding(module, f"The Python package {module} is missing.", "pip install '.[release]'")
        for module, present in host.modules.items()
        if not present
    ]
    if host.memory_gib < NEEDED_MEMORY_GIB:
        message = f"{host.memory_gib} GiB of memory is free; a lab guest needs {NEEDED_MEMORY_GIB}."
        findings.append(_finding("memory", message, "Stop other work, or use a larger host."))
    for folder, free in host.disk_gib.items():
        if free < NEEDED_DISK_GIB:
            message = f"{free} GiB is free for {folder}; a release needs {NEEDED_DISK_GIB}."
            findings.append(_finding("disk", message, "Free some space. OMNIA_GUEST_CACHE moves the cache."))
    for refusal in host.refusals:
        by_sudo = replace(
            refusal, fix=f"{refusal.fix} Until then, `make release` uses sudo.", severity=Severity.WARNING
        )
        findings.append(refusal if host.root else by_sudo)
    return findings


def _finding(field: str, message: str, fix: str) -> Finding:
    return Finding(Stage.INPUT, message, fix, field=field, owner=Owner.RELEASE_ENGINEER)


def _present(tool: str) -> bool:
    if tool.startswith("/"):
        return any(Path("/").glob(tool[1:]))
    return shutil.which(tool, path=process.search_path()) is not None


def _available_memory_gib() -> float:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return round(int(fields["MemAvailable"].split()[0]) * 1024 / GIB, 1)


def _free_gib(folder: Path) -> float:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return round(shutil.disk_usage(existing).free / GIB, 1)
