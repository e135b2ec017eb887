"""What the VM looks like from inside: raw readings, which the controller interprets."""

import os
from pathlib import Path
from typing import Any

from .system import processes, read

SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def _text(path: Path | str) -> str:
    return (read(path) or "").strip()


def _drivers(device: Path) -> list[str]:
    """The drivers from a device up to its bus, such as sd, virtio_scsi, virtio-pci."""
    real = device.resolve()
    links = (folder / "driver" for folder in (real, *real.parents))
    return [link.resolve().name for link in links if link.is_symlink()]


def _root_disk() -> Path | None:
    number = Path("/").stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if not device.exists():
        return None
    return device.parent if (device / "partition").exists() else device


def _seed_drivers() -> list[str] | None:
    for link in Path("/dev/disk/by-label").glob("*"):
        if link.name.lower() in ("cidata", "config-2"):
            return _drivers(Path("/sys/class/block", link.resolve().name))
    return None


def _secure_boot() -> bool | None:
    try:
        return Path(SECURE_BOOT).read_bytes()[-1] == 1
    except FileNotFoundError:
        # Firmware built without Secure Boot has other variables, but not this one.
        return False if any(Path(SECURE_BOOT).parent.glob("*")) else None
    except (OSError, IndexError):
        return None


def _agent() -> dict[str, Any]:
    ports = [_text(name) for name in Path("/sys/class/virtio-ports").glob("*/name")]
    running = [pid for pid, name in processes().items() if name == "qemu-ga"]
    return {
        "port": "org.qemu.guest_agent.0" in ports,
        "commands": [_text(f"/proc/{pid}/cmdline").strip("\0").split("\0") for pid in running],
        "config": _text("/etc/qemu/qemu-ga.conf"),
        "unit": "\n".join(map(_text, Path("/etc/systemd/system/qemu-guest-agent.service.d").glob("*.conf"))),
    }


def hardware() -> dict[str, Any]:
    disk = _root_disk()
    root = os.statvfs("/")
    return {
        "os_release": _text("/etc/os-release"),
        "arch": os.uname().machine,
        "efi": Path("/sys/firmware/efi").exists(),
        "secure_boot": _secure_boot(),
        "pci": [
            {key: _text(device / key).removeprefix("0x") for key in ("vendor", "device", "class")}
            for device in sorted(Path("/sys/bus/pci/devices").glob("*"))
        ],
        "disk_drivers": _drivers(disk) if disk else [],
        "seed_drivers": _seed_drivers(),
        "disk_bytes": int(_text(disk / "size")) * 512 if disk else None,
        "root_bytes": root.f_blocks * root.f_frsize,
        "cpuinfo": _text("/proc/cpuinfo").split("\n\n")[0],
        "vcpus": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "agent": _agent(),
    }
