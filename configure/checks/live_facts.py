"""Turn a guest's raw readings into the facts that a profile judges. Pure."""

import re
from collections.abc import Sequence

from ...profiles.check import HardwareFacts
from ..guests.observed import Agent, CloudInit, Hardware

GIB = 1 << 30
# Drivers and PCI ids, not the vendor's name, which platforms change at will.
_MACHINES = {"8086:29c0": "q35", "8086:1237": "i440fx"}
_CONTROLLERS = {
    "virtio_blk": "virtio-blk",
    "virtio_scsi": "virtio-scsi",
    "ahci": "sata",
    "ata_piix": "ide",
    "ata_generic": "ide",
    "nvme": "nvme",
    "usb-storage": "usb",
    "uas": "usb",
    "sym53c8xx": "lsi",
    "mptspi": "lsi",
    "mptsas": "lsi",
    "vmw_pvscsi": "pvscsi",
    "megaraid_sas": "megasas",
}
_NICS = {
    "1af4:1000": "virtio",
    "1af4:1041": "virtio",
    "8086:100e": "e1000",
    "8086:10d3": "e1000e",
    "8086:10c9": "igb",
    "10ec:8139": "rtl8139",
    "15ad:07b0": "vmxnet3",
}


def live_facts(hardware: Hardware, cloud_init: CloudInit, dangerous: Sequence[str]) -> HardwareFacts:
    """`dangerous` names the agent commands that the profile cares about."""
    system = {key: value.strip("\"'") for key, value in _pairs(hardware.os_release, "=").items()}
    cpu = _pairs(hardware.cpuinfo, ":")
    ids = [(f"{device['vendor']}:{device['device']}", device["class"]) for device in hardware.pci]
    bridges = [name for name, kind in ids if kind.startswith("0600")]
    return HardwareFacts(
        source="guest",
        arch=hardware.arch,
        firmware="uefi" if hardware.efi else "bios",
        secure_boot=hardware.secure_boot if hardware.efi else False,
        machine=_MACHINES.get(bridges[0], "other") if bridges else None,
        disk_controller=_controller(hardware.disk_drivers),
        # From the bus, so that a NIC for which the guest has no driver shows too.
        nic_models=[_NICS.get(name, f"pci-{name}") for name, kind in ids if kind.startswith("02")]
        if ids
        else None,
        cpu_model=cpu.get("model name"),
        cpu_flags=cpu["flags"].split() if "flags" in cpu else None,
        vcpus=hardware.vcpus,
        memory_mib=hardware.memory_bytes >> 20,
        guest_agent=hardware.agent.port,
        os_id=system.get("ID"),
        os_version=system.get("VERSION_ID"),
        datasource=_datasource(cloud_init),
        seed_bus="none" if hardware.seed_drivers is None else _controller(hardware.seed_drivers),
        agent_blocked_commands=_blocked(hardware.agent, dangerous),
        disk_gib=round(hardware.disk_bytes / GIB, 2) if hardware.disk_bytes else None,
    )


def _pairs(text: str, separator: str) -> dict[str, str]:
    split = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, found, value in split if found}


def _controller(drivers: Sequence[str]) -> str | None:
    known = [_CONTROLLERS[driver] for driver in drivers if driver in _CONTROLLERS]
    others = [driver for driver in drivers if driver not in ("sd", "sr")]
    return next(iter(known or others), None)


def _datasource(cloud_init: CloudInit) -> str | None:
    if cloud_init.state == "absent":
        return "none"  # cloud-init turns itself off when it finds no seed
    match = re.match(r"DataSource(\w+)", cloud_init.datasource or "")
    return match[1].lower() if match else None


def _blocked(agent: Agent, dangerous: Sequence[str]) -> list[str]:
    """Those that no running agent offers; if none runs, that its configuration would not offer."""
    offered: set[str] = set()
    for command in agent.commands or [re.findall(r"(?m)^ExecStart=.*", agent.unit.replace("\\\n", ""))[-1:]]:
        options = f"{agent.config}\n{' '.join(command)}"
        allowed = _listed(options, "a", "allow-rpcs")
        offered |= set(allowed or dangerous) - set(_listed(options, "b", "block-rpcs"))
    return [name for name in dangerous if name not in offered]


def _listed(options: str, short: str, long: str) -> list[str]:
    lists = re.findall(rf"(?:^{long} *= *| --{long}[= ]| -{short} ?)(\S+)", options, re.MULTILINE)
    return [name for each in lists for name in re.split("[,;]", each)]
