"""The facts of one VM, in which None means unknown, and their judgement against a profile. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..core.documents import Model
from ..core.findings import Finding, Severity, Stage
from .describe import words
from .model import Profile, Sizes


class HardwareFacts(Model):
    source: Literal["guest", "libvirt", "proxmox"]
    arch: str | None = None
    firmware: str | None = None  # uefi or bios
    secure_boot: bool | None = None
    machine: str | None = None  # q35, i440fx or other
    disk_controller: str | None = None  # of the boot disk: virtio-blk, virtio-scsi, sata, none...
    nic_models: list[str] | None = None
    cpu_model: str | None = None
    cpu_flags: list[str] | None = None  # as /proc/cpuinfo spells them
    vcpus: int | None = None
    memory_mib: int | None = None  # from a guest, MemTotal
    guest_agent: bool | None = None  # whether the agent's channel exists

    # Only a live guest shows these.
    os_id: str | None = None
    os_version: str | None = None
    datasource: str | None = None  # nocloud, configdrive or none
    seed_bus: str | None = None  # sata, virtio-scsi, virtio-blk..., or none once the seed is detached
    agent_blocked_commands: list[str] | None = None
    disk_gib: float | None = None


# Firmware and kernel keep part of the memory, so a guest reports less than it was given.
REPORTED_MEMORY_SHARE = 0.85


@dataclass(frozen=True)
class Verdict:
    field: str
    expected: object
    found: object
    passed: bool | None  # None when the fact is unknown
    fix: str


def check(facts: HardwareFacts, profile: Profile, sizes: Sizes | None, node: str | None) -> list[Finding]:
    """An unknown fact is an error on a live guest, and a warning in a definition, which cannot show all."""
    findings = []
    for verdict in judge(facts, profile, sizes):
        if verdict.passed:
            continue
        unknown = verdict.passed is None
        found = "unknown" if unknown else verdict.found
        findings.append(
            Finding(
                Stage.PROFILE,
                f"{verdict.field} is {words(found, 'and')}, but must be {words(verdict.expected, 'or')}.",
                verdict.fix,
                Severity.WARNING if unknown and facts.source != "guest" else Severity.ERROR,
                node=node,
                field=verdict.field,
                expected=verdict.expected,
                found=found,
            )
        )
    return findings


def judge(facts: HardwareFacts, profile: Profile, sizes: Sizes | None) -> list[Verdict]:
    """One verdict for each thing that this kind of source can show, passed or not."""
    verdicts = list(_hardware(facts, profile))
    if facts.source == "guest":
        verdicts += _live(facts, profile)
    if sizes:
        verdicts += _sizes(facts, sizes)
    return verdicts


def _hardware(facts: HardwareFacts, profile: Profile) -> Iterator[Verdict]:
    yield _one_of("arch", facts.arch, [profile.architecture], "Create the VM with the architecture")
    yield _one_of("firmware", facts.firmware, [profile.firmware.mode], "Set the VM's firmware to")
    if set(profile.firmware.secure_boot) != {True, False}:
        yield _one_of("secure_boot", facts.secure_boot, profile.firmware.secure_boot, "Set Secure Boot to")
    yield _one_of("machine", facts.machine, profile.machine_types, "Set the machine type to")
    yield _one_of("disk_controller", facts.disk_controller, profile.controllers.disk, "Put the boot disk on")

    allowed, nics = profile.controllers.nic, facts.nic_models
    passed = None if nics is None else bool(nics) and set(nics) <= set(allowed)
    fix = f"Give the VM at least one NIC, and only of the model {words(allowed, 'or')}."
    yield Verdict("nic_models", allowed, nics, passed, fix)

    lacking = [flag for flag in profile.cpu.flags if flag not in (facts.cpu_flags or [])]
    yield Verdict(
        "cpu_flags",
        f"{profile.cpu.level} ({' '.join(profile.cpu.flags)})",
        f"without {' '.join(lacking)}" if lacking else profile.cpu.level,
        None if facts.cpu_flags is None else not lacking,
        f"Choose a CPU model of {profile.cpu.level} or later, or pass the host's CPU through.",
    )
    if profile.guest_agent.required:
        yield _one_of("guest_agent", facts.guest_agent, [True], "Set the guest agent's channel to")


def _live(facts: HardwareFacts, profile: Profile) -> Iterator[Verdict]:
    system = f"{facts.os_id} {facts.os_version}" if facts.os_id else None
    wanted = f"{profile.os.id} {profile.os.version}"
    yield _one_of("os", system, [wanted], "Create the VM from the release's disk, which holds")
    yield _one_of("datasource", facts.datasource, profile.datasource.types, "Attach a seed of the type")
    # An owner may detach the seed, a secret, once the guest has booted from it.
    if facts.seed_bus != "none":
        yield _one_of("seed_bus", facts.seed_bus, profile.datasource.buses, "Attach the seed on")

    blocked = facts.agent_blocked_commands
    offered = [command for command in profile.guest_agent.blocked_commands if command not in (blocked or [])]
    passed: bool | None
    if facts.guest_agent is False:
        passed, found = True, "absent"
    else:
        passed = None if facts.guest_agent is None or blocked is None else not offered
        found = f"unrestricted (it offers {' '.join(offered)})" if offered else "restricted"
    fix = "Remove the agent's channel from the VM, or restore the agent's list of blocked commands."
    yield Verdict("guest_agent", ["absent", "restricted"], found, passed, fix)


def _sizes(facts: HardwareFacts, sizes: Sizes) -> Iterator[Verdict]:
    live = facts.source == "guest"
    yield _at_least("vcpus", facts.vcpus, sizes.vcpus, "vCPUs")
    share = REPORTED_MEMORY_SHARE if live else 1
    yield _at_least("memory_mib", facts.memory_mib, sizes.memory_mib, "MiB of memory", share)
    if live or facts.disk_gib is not None:
        yield _at_least("disk_gib", facts.disk_gib, sizes.disk_gib, "GiB of boot disk")


def _one_of(field: str, found: object, allowed: Sequence[object], remedy: str) -> Verdict:
    passed = None if found is None else found in allowed
    return Verdict(field, allowed, found, passed, f"{remedy} {words(allowed, 'or')}.")


def _at_least(field: str, found: float | None, least: int, unit: str, share: float = 1) -> Verdict:
    passed = None if found is None else found >= least * share
    return Verdict(field, f"at least {least}", found, passed, f"Give the VM at least {least} {unit}.")
