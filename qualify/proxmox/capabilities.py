"""What a Proxmox node offers, and whether that will do. Gathering changes nothing, and judging is pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from ...core.findings import Finding, Stage
from ...profiles.model import Profile
from ..scenarios.hardware import Hardware
from . import pool, vm_options
from .api import Api
from .server import Server

OLDEST = (8, 4)  # the first that takes a disk image as an upload
_CONFIG = ("CDROM", "CPU", "Disk", "HWType", "Memory", "Network", "Options")
_POOL = ("Pool.Audit", "VM.Allocate", "VM.Audit", "VM.PowerMgmt", *(f"VM.Config.{each}" for each in _CONFIG))


class Version(BaseModel):
    version: str = Field(pattern=r"^\d+\.\d+")


class Cpu(BaseModel):
    flags: str = ""


class Kernel(BaseModel):
    machine: str


class Memory(BaseModel):
    total: int
    used: int


class NodeStatus(BaseModel):
    cpuinfo: Cpu
    memory: Memory
    kernel: Kernel = Field(alias="current-kernel")


class Storage(BaseModel):
    storage: str
    content: str
    active: bool = False
    avail: int = 0


@dataclass(frozen=True)
class Survey:
    version: str
    node: NodeStatus
    machines: set[str]
    cpu_types: set[str]
    storages: dict[str, Storage]
    members: list[pool.Member]

    @property
    def kvm(self) -> bool:
        return bool({"vmx", "svm"} & set(self.node.cpuinfo.flags.split()))


def version(api: Api) -> str:
    return api.get(f"{api.node}/version", Version).version


def lacking_access(api: Api, *, agent: bool) -> list[Finding]:
    """Asked first, since Proxmox leaves out of its lists whatever a token may not see."""
    server, found = api.server, version(api)
    release = tuple(map(int, re.findall(r"\d+", found)[:2]))
    if release < OLDEST:
        message = f"The node runs Proxmox VE {found}, which takes no disk image as an upload."
        return [_problem("version", message, "Use 8.4 or later.", "8.4 or later", found)]
    needs = {f"/pool/{server.pool}": set(_POOL), f"/{api.node}": {"Sys.Audit"}}
    if agent:
        needs[f"/pool/{server.pool}"].add("VM.Monitor" if release < (9,) else "VM.GuestAgent.Unrestricted")
    needs[f"/storage/{server.file_storage}"] = {
        "Datastore.Allocate",
        "Datastore.AllocateTemplate",
        "Datastore.Audit",
    }
    needs.setdefault(f"/storage/{server.disk_storage}", set()).add("Datastore.AllocateSpace")
    findings = []
    for path, privileges in needs.items():
        if lacking := sorted(privileges - _held(api, path)):
            message = f"The token lacks {', '.join(lacking)} on {path}."
            findings.append(
                _problem("permissions", message, "Give that to the token and to its user.", lacking)
            )
    if "VM.Allocate" in _held(api, "/vms"):
        message = "The token may create and remove VMs outside the pool."
        fix = f"Use a token whose VM privileges are on /pool/{server.pool} alone."
        findings.append(_problem("permissions", message, fix))
    return findings


def gather(api: Api) -> Survey:
    listed = list[dict[str, object]]
    return Survey(
        version(api),
        api.get(f"{api.node}/status", NodeStatus),
        {str(each.get("type")) for each in api.get(f"{api.node}/capabilities/qemu/machines", listed)},
        {str(each.get("name")) for each in api.get(f"{api.node}/capabilities/qemu/cpu", listed)},
        {each.storage: each for each in api.get(f"{api.node}/storage", list[Storage])},
        pool.members(api),
    )


def against_profile(survey: Survey, profile: Profile) -> Iterator[Finding]:
    """What no setting of ours could mend."""
    fix = "Use another node. The profile stays as it is."
    if (arch := survey.node.kernel.machine) != profile.architecture:
        message = f"The node is {arch}, but must be {profile.architecture}."
        yield _problem("arch", message, fix, profile.architecture, arch)
        return
    if not survey.machines & set(profile.machine_types):
        message = f"The node has no machine of the type {' or '.join(profile.machine_types)}."
        yield _problem("machine", message, fix, profile.machine_types, sorted(survey.machines))
    # Under emulation QEMU supplies the flags itself.
    if survey.kvm and (lacking := sorted(set(profile.cpu.flags) - set(survey.node.cpuinfo.flags.split()))):
        message = f"The node's CPU lacks {' '.join(lacking)}."
        yield _problem("cpu_flags", message, fix, profile.cpu.flags, f"without {' '.join(lacking)}")
    elif profile.cpu.level not in survey.cpu_types:
        yield _problem("cpu_flags", f"The node has no CPU type {profile.cpu.level}.", fix, profile.cpu.level)


def against_needs(
    survey: Survey, server: Server, groups: Sequence[Sequence[Hardware]], upload_bytes: int
) -> Iterator[Finding]:
    """`groups` holds each scenario's guests. One scenario runs at a time."""
    if labs := sorted({each.name for each in survey.members if each.name.startswith(pool.PREFIX)}):
        message = f"The pool holds another lab's VMs, which may have the same addresses: {', '.join(labs)}."
        yield _problem("pool", message, "Wait for that lab, or end it with `omnia-release lab down`.")
    disk_bytes = max(sum(each.disk_gib for each in group) for group in groups) << 30
    yield from _storage(survey, "disk_storage", server.disk_storage, {"images"}, disk_bytes)
    yield from _storage(survey, "file_storage", server.file_storage, {"import", "iso"}, upload_bytes)
    memory = max(sum(each.memory_mib for each in group) for group in groups)
    if memory > (free := (survey.node.memory.total - survey.node.memory.used) >> 20):
        message = f"The guests need {memory} MiB of memory; the node has {free} MiB free."
        yield _problem("memory", message, "Free some, or use another node.", memory, free)
    for name in sorted(
        {str(vm_options.cpu_type(each)) for group in groups for each in group} - survey.cpu_types
    ):
        yield _problem("cpu", f"The node has no CPU type {name}.", "Leave out the scenario that needs it.")


def _storage(survey: Survey, field: str, name: str, content: set[str], size: int) -> Iterator[Finding]:
    storage = survey.storages.get(name)
    if not storage or not storage.active:
        active = sorted(each.storage for each in survey.storages.values() if each.active)
        yield _problem(field, f"The node has no active storage {name}.", f"Name one of: {', '.join(active)}.")
    elif lacking := sorted(content - set(storage.content.split(","))):
        message = f"The storage {name} does not take the content {' or '.join(lacking)}."
        yield _problem(
            field, message, "Allow it in the storage's settings.", sorted(content), storage.content
        )
    elif storage.avail < size:
        message = (
            f"The lab needs {size >> 20} MiB in the storage {name}, which has {storage.avail >> 20} free."
        )
        yield _problem(field, message, "Free some, or name another storage.", size, storage.avail)


def _held(api: Api, path: str) -> set[str]:
    # Each value only says whether the privilege is passed down the path.
    return set(api.get("access/permissions", dict[str, dict[str, int]], path=path).get(path, {}))


def _problem(field: str, message: str, fix: str, expected: object = None, found: object = None) -> Finding:
    return Finding(Stage.PROVIDER, message, fix, field=field, expected=expected, found=found)
