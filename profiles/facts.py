"""The facts of one VM, from a libvirt XML, a Proxmox config or the live guest. None means unknown."""

from typing import Literal

from ..core.documents import Model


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
