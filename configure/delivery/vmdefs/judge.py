"""Judge a definition against a profile, and name the setting that mends each wrong field."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....core.findings import Failure, Finding, Severity
from ....profiles.check import check
from ....profiles.model import Profile, Sizes
from . import qemu, read
from .definition import Definition

_LIBVIRT_DISK = {
    "virtio-blk": "<target dev='vda' bus='virtio'/>",
    "virtio-scsi": "<target dev='sda' bus='scsi'/>, with <controller type='scsi' model='virtio-scsi'/>",
}
_LIBVIRT_CPU = {"x86-64-v2": "Westmere", "x86-64-v3": "Haswell-noTSX", "x86-64-v4": "Skylake-Server"}


def check_files(
    paths: Sequence[Path], profile: Profile, sizes: Sizes
) -> tuple[list[Definition], list[Finding]]:
    """A file that cannot be read does not keep the others from being judged. Its finding comes first."""
    definitions, findings = [], []
    for path in paths:
        try:
            definitions.append(read(path))
        except Failure as failure:
            findings += failure.findings
    return definitions, findings + [found for each in definitions for found in judge(each, profile, sizes)]


def judge(definition: Definition, profile: Profile, sizes: Sizes) -> list[Finding]:
    facts = definition.facts
    if facts.cpu_flags is None and set(profile.cpu.flags) <= set(definition.required_flags):
        facts = facts.model_copy(update={"cpu_flags": definition.required_flags})
    lacking = set(profile.cpu.flags) - set(facts.cpu_flags or ())
    if lacking and not lacking & qemu.TRACKED:
        facts = facts.model_copy(update={"cpu_flags": None})
    settings = (_libvirt if definition.source == "libvirt" else _proxmox)(definition, profile, sizes)
    findings = []
    for finding in check(facts, profile, sizes, definition.name):
        field = finding.field or ""
        finding = replace(finding, file=str(definition.path), line=definition.lines.get(field))
        if finding.found != "unknown":
            finding = replace(finding, fix=f"{finding.fix} {settings[field]}")
        else:
            message = f"The definition does not show {field}"
            because = f", which depend on the host or on the model {facts.cpu_model}" * (field == "cpu_flags")
            fix = "`omnia-guest validate` judges it on the running guest."
            finding = replace(finding, message=f"{message}{because}.", fix=fix)
        if field == "cpu_flags" and finding.found != "unknown":
            finding = replace(finding, message=f"The CPU model is {facts.cpu_model}: {finding.message}")
        # A config only notes the size that the disk had when Proxmox last looked.
        findings.append(replace(finding, severity=Severity.WARNING) if field == "disk_gib" else finding)
    return findings + definition.remarks


def _libvirt(definition: Definition, profile: Profile, sizes: Sizes) -> dict[str, str]:
    secure = "yes" if profile.firmware.secure_boot[0] else "no"
    machine = {"i440fx": "pc"}.get(profile.machine_types[0], profile.machine_types[0])
    disk, model = profile.controllers.disk[0], _LIBVIRT_CPU.get(profile.cpu.level)
    named_cpu = f"<cpu mode='custom'><model>{model}</model></cpu> or " if model else ""
    settings = {
        "arch": f"<os><type arch='{profile.architecture}'>",
        "firmware": "<os firmware='efi'>" if profile.firmware.mode == "uefi" else "<os>, with no <loader>",
        "secure_boot": f"<os><firmware><feature enabled='{secure}' name='enrolled-keys'/>",
        "machine": f"<os><type machine='{machine}'>",
        "disk_controller": _LIBVIRT_DISK.get(disk, f"<target bus='{disk}'/>") + " in the boot <disk>",
        "nic_models": f"<model type='{profile.controllers.nic[0]}'/> in each <interface>",
        "cpu_flags": f"{named_cpu}<cpu mode='host-passthrough'/>",
        "guest_agent": "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>",
        "vcpus": f"<vcpu>{sizes.vcpus}</vcpu>",
        "memory_mib": f"<memory unit='MiB'>{sizes.memory_mib}</memory>",
    }
    return {field: f"In the XML: {setting}" for field, setting in settings.items()}


def _proxmox(definition: Definition, profile: Profile, sizes: Sizes) -> dict[str, str]:
    machine = {"i440fx": "pc"}.get(profile.machine_types[0], profile.machine_types[0])
    level = profile.cpu.level if qemu.flags_of(profile.cpu.level) else "host"
    bus = {"virtio-blk": "virtio"}.get(profile.controllers.disk[0], profile.controllers.disk[0])
    keys = int(profile.firmware.secure_boot[0])
    disk = f"the disk as `{bus}0`, and `boot: order={bus}0`"
    if "virtio-scsi" in profile.controllers.disk:
        disk = "`scsihw: virtio-scsi-single`"
        if not (definition.boot_disk or "").startswith("scsi"):
            disk += ", the disk as `scsi0`, and `boot: order=scsi0`"
    settings = {
        "arch": f"`arch: {profile.architecture}`",
        "firmware": "`bios: ovmf`, with an `efidisk0`"
        if profile.firmware.mode == "uefi"
        else "`bios: seabios`",
        "secure_boot": f"a new `efidisk0` with `efitype=4m,pre-enrolled-keys={keys}`",
        "machine": f"`machine: {machine}`",
        "disk_controller": disk,
        "nic_models": f"`net0: {profile.controllers.nic[0]}=MAC,bridge=BRIDGE`, and the same for each NIC",
        "cpu_flags": f"`cpu: {'x86-64-v2-AES' if level == 'x86-64-v2' else level}`",
        "guest_agent": "`agent: 1`",
        "vcpus": f"`cores: {sizes.vcpus}`, with no lower `vcpus`",
        "memory_mib": f"`memory: {sizes.memory_mib}`",
    }
    grow = f"Run: qm disk resize VMID {definition.boot_disk} {sizes.disk_gib}G"
    return {field: f"In the config: {setting}." for field, setting in settings.items()} | {"disk_gib": grow}
