"""A guest's hardware as data, and which of a profile's values it covers."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, PositiveInt

from ...core.documents import Model
from ...profiles.model import Profile

# QEMU's oldest 64-bit model. Unlike Intel's, it spares an emulated guest page-table isolation.
BASE_CPU = "qemu64"
X86_64_V2 = ("cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3")


class Hardware(Model):
    """Values are spelled as in the profile. A record stores this, and `replay` boots it again."""

    firmware: Literal["uefi", "bios"] = "uefi"
    secure_boot: bool = False  # enforced, with the stock Microsoft keys
    machine: Literal["q35", "i440fx"] = "q35"
    disk_controller: Literal["virtio-blk", "virtio-scsi", "sata"] = "virtio-blk"
    disk_format: Literal["qcow2", "raw"] = "qcow2"
    disk_gib: PositiveInt = 20
    nic_model: Literal["virtio", "e1000"] = "virtio"
    cpu_model: str = BASE_CPU
    cpu_flags: tuple[str, ...] = X86_64_V2  # on top of the model's own
    vcpus: PositiveInt = 2
    memory_mib: PositiveInt = 2048
    guest_agent: bool = False
    # `release` is the release's own seed.iso; `configdrive-bare` lacks meta_data.json.
    # `nocloud-late` is plugged in by a check, as a disk on virtio-scsi.
    seed: Literal["nocloud", "nocloud-late", "configdrive", "configdrive-bare", "release", "none"] = "nocloud"
    seed_bus: Literal["sata", "virtio-scsi", "virtio-blk", "ide"] = "sata"
    dhcp: bool = False  # the lab gives address and hostname by DHCP
    smbios: dict[Literal["manufacturer", "product"], str] = Field(default_factory=dict)

    def but(self, **changes: Any) -> "Hardware":
        return Hardware.model_validate(self.model_dump() | changes)

    @property
    def datasource(self) -> str:
        return self.seed.replace("release", "nocloud").partition("-")[0]


def untested(profile: Profile, booted: Iterable[Hardware]) -> list[str]:
    """The values that the profile allows and none of these guests had."""
    covered = {value for hardware in booted for value in _values_of(hardware, profile)}
    return [value for value in _allowed(profile) if value not in covered]


def _allowed(profile: Profile) -> list[str]:
    choices: dict[str, Iterable[object]] = {
        "firmware": [profile.firmware.mode],
        "secure_boot": profile.firmware.secure_boot,
        "machine": profile.machine_types,
        "disk_controller": profile.controllers.disk,
        "disk_format": ["qcow2", "raw"],
        "nic_model": profile.controllers.nic,
        "cpu": [profile.cpu.level],
        "datasource": profile.datasource.types,
        "seed_bus": profile.datasource.buses,
        "guest_agent": [True] if profile.guest_agent.required else [True, False],
    }
    return [_spell(field, value) for field, values in choices.items() for value in values]


def _values_of(hardware: Hardware, profile: Profile) -> list[str]:
    lowest = hardware.cpu_model == BASE_CPU and set(hardware.cpu_flags) == set(profile.cpu.flags)
    values = hardware.model_dump() | {"datasource": hardware.datasource, "cpu": lowest and profile.cpu.level}
    return [_spell(field, value) for field, value in values.items()]


def _spell(field: str, value: object) -> str:
    return f"{field}={str(value).lower()}"
