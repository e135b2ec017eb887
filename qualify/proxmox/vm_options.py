"""Hardware as the options of a Proxmox VM."""

from collections.abc import Mapping

from ..scenarios.hardware import BASE_CPU, X86_64_V2, Hardware
from .server import Server

# Proxmox takes no free list of flags, so only these sets can be asked for. Each is qemu64 plus its flags.
CPU_TYPES = {
    frozenset(): BASE_CPU,
    frozenset(X86_64_V2): "x86-64-v2",
    frozenset((*X86_64_V2, "aes")): "x86-64-v2-AES",
}
_BUSES = {"virtio-blk": "virtio", "virtio-scsi": "scsi", "sata": "sata", "ide": "ide"}


def cpu_type(hardware: Hardware) -> str | None:
    if hardware.cpu_model == BASE_CPU:
        return CPU_TYPES.get(frozenset(hardware.cpu_flags))
    return None if hardware.cpu_flags else hardware.cpu_model


def seed_suffix(hardware: Hardware) -> str:
    """virtio-blk has no CD drive, so there the seed goes in as a disk image."""
    return "raw" if hardware.seed_bus == "virtio-blk" else "iso"


def boot_disk(hardware: Hardware) -> str:
    return f"{_BUSES[hardware.disk_controller]}0"


def nic(hardware: Hardware, mac: str, server: Server, *, up: bool = True) -> str:
    tag = f",tag={server.vlan}" if server.vlan else ""
    return f"{hardware.nic_model}={mac},bridge={server.bridge}{tag}{'' if up else ',link_down=1'}"


def options(
    hardware: Hardware, server: Server, *, disk: str, seed: str | None, mac: str
) -> dict[str, object]:
    """`disk` and `seed` are volume ids. Nothing is left to Proxmox's defaults, which the profile forbids."""
    chosen: dict[str, object] = {
        "ostype": "l26",
        "machine": "q35" if hardware.machine == "q35" else "pc",
        "bios": "ovmf" if hardware.firmware == "uefi" else "seabios",
        "cpu": cpu_type(hardware),
        "sockets": 1,
        "cores": hardware.vcpus,
        "memory": hardware.memory_mib,
        "balloon": 0,
        "scsihw": "virtio-scsi-pci",
        boot_disk(hardware): f"{server.disk_storage}:0,import-from={disk}",
        "boot": f"order={boot_disk(hardware)}",
        "net0": nic(hardware, mac, server),
        "serial0": "socket",
        "agent": int(hardware.guest_agent),
    }
    if hardware.firmware == "uefi":
        chosen["efidisk0"] = (
            f"{server.disk_storage}:1,efitype=4m,pre-enrolled-keys={int(hardware.secure_boot)}"
        )
    if seed:
        drives = {"iso": f"{seed},media=cdrom", "raw": f"{server.disk_storage}:0,import-from={seed}"}
        chosen[f"{_BUSES[hardware.seed_bus]}2"] = drives[seed_suffix(hardware)]
    return chosen


def as_conf(config: Mapping[str, object]) -> str:
    """The API's view of a VM, in the form of its file under /etc/pve."""
    kept = sorted(config.keys() - {"digest", "description"})
    return "".join(f"{key}: {config[key]}\n" for key in kept)
