"""A Proxmox VE config, as a file or as `qm config` prints it, with Proxmox's defaults for absent keys."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from . import qemu
from .definition import Definition, machine_family, not_a_definition

_SETTING = re.compile(r"([a-z][a-z_-]*\d*):\s*(\S.*)")
_DRIVE = re.compile(r"(ide|scsi|virtio|sata)(\d{1,2})")
_JUDGED = re.compile(
    r"arch|args|agent|bios|boot|bootdisk|cores|cpu|efidisk0|machine|memory|scsihw|smp|sockets|vcpus"
    rf"|net\d+|{_DRIVE.pattern}"
)
_OTHER_USUAL = {"name", "ostype", "smbios1", "vmgenid", "meta", "numa", "vga", "onboot", "balloon", "hotplug"}
_BUSES = ["ide", "scsi", "virtio", "sata"]  # the order in which Proxmox looks for a first disk
_SCSI_MODELS = {"virtio-scsi-pci": "virtio-scsi", "virtio-scsi-single": "virtio-scsi", "lsi53c810": "lsi"}
_NIC_MODEL = re.compile(r"virtio|e1000.*|i825\w+|ne2k_\w+|pcnet|rtl8139|vmxnet3")
_TRUE = ("1", "on", "yes", "true")


@dataclass
class _Config:
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    pending: dict[str, int] = field(default_factory=dict)  # the line of each key that is to change
    unread: list[int] = field(default_factory=list)

    def properties(self, key: str, bare: str) -> dict[str, str]:
        """A property string, in which the one value without a name is that of `bare`."""
        parts = (part.strip().partition("=") for part in self.values.get(key, "").split(",") if part.strip())
        return dict((name, value) if equals else (bare, name) for name, equals, value in parts)

    def line(self, *keys: str) -> int | None:
        return next((self.lines[key] for key in keys if key in self.lines), None)


def read_config(path: Path, text: str) -> Definition:
    config = _parse(text)
    usual = [key for key in config.values if _JUDGED.fullmatch(key) or key in _OTHER_USUAL]
    if "rootfs" in config.values:
        raise not_a_definition(path, "This is the config of a container, not a VM.", config.line("rootfs"))
    if not usual or len(usual) < len(config.unread):
        why = "This is neither a libvirt domain nor a Proxmox VE config."
        raise not_a_definition(path, why, next(iter(config.unread), None))
    found = Definition(path, "proxmox", config.values.get("name"))
    for read in (_machine, _cpu, _sizes, _boot_disk, _devices, _network_boot, _risks, _remarks):
        read(config, found)
    try:
        qemu.apply_arguments(found, shlex.split(config.values.get("args", "")), config.line("args"))
    except ValueError:
        raise not_a_definition(path, "A quote in `args` is not closed.", config.line("args")) from None
    return found.done()


def _parse(text: str) -> _Config:
    config, section = _Config(), ""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        setting = _SETTING.fullmatch(line)
        if line.startswith("[") and line.endswith("]"):
            section = line.lower()
        elif setting and not section:
            config.values[setting[1]], config.lines[setting[1]] = setting[2], number
        elif setting and section == "[pending]":
            keys = re.findall(r"\w+", setting[2]) if setting[1] == "delete" else [setting[1]]
            config.pending |= dict.fromkeys(keys, number)
        elif not section:
            config.unread.append(number)
    return config


def _machine(config: _Config, found: Definition) -> None:
    arch = config.values.get("arch", "x86_64")
    machine = config.properties("machine", "type").get("type", "pc" if arch == "x86_64" else "virt")
    uefi, efidisk = config.values.get("bios") == "ovmf", config.properties("efidisk0", "file")
    # On x86 only the 4m image comes with keys.
    enrolled = efidisk.get("pre-enrolled-keys") in _TRUE and (
        efidisk.get("efitype") == "4m" or arch != "x86_64"
    )
    found.state("arch", arch, config.line("arch"))
    found.state("machine", machine_family(machine), config.line("machine"))
    found.state("firmware", "uefi" if uefi else "bios", config.line("bios"))
    found.state("secure_boot", uefi and enrolled, config.line("efidisk0", "bios"))


def _cpu(config: _Config, found: Definition) -> None:
    cpu = config.properties("cpu", "cputype")
    usual = "kvm64" if config.values.get("kvm", "1") in _TRUE else "qemu64"
    model = cpu.get("cputype", usual if found.values["arch"] == "x86_64" else "default")
    changes = qemu.changes_in(cpu.get("flags", "").split(";"))
    found.state("cpu_model", model, config.line("cpu"))
    found.state("cpu_flags", qemu.flags_of(model, changes), config.line("cpu"))


def _sizes(config: _Config, found: Definition) -> None:
    def number(key: str, usual: int) -> int:
        return found.number(key, config.values[key], config.line(key)) if key in config.values else usual

    most = number("sockets", number("smp", 1)) * number("cores", 1)
    found.state("vcpus", number("vcpus", 0) or most, config.line("vcpus", "cores", "sockets"))
    memory, line = config.properties("memory", "current").get("current", "512"), config.line("memory")
    found.state("memory_mib", found.number("memory", memory, line), line)


def _boot_disk(config: _Config, found: Definition) -> None:
    drives = [match for key in config.values if (match := _DRIVE.fullmatch(key))]
    drives.sort(key=lambda match: (_BUSES.index(match[1]), int(match[2])))
    disks = {match[0]: match[1] for match in drives if _is_hard_disk(config.properties(match[0], "file"))}
    order = config.properties("boot", "legacy").get("order")
    named = re.split("[; ]", order) if order else [config.values.get("bootdisk", "")]
    passed_through = [key for key in config.values if re.fullmatch(r"(hostpci|usb)\d+", key)]
    first = next((key for key in named if key in disks or key in passed_through), None)
    if (disk := first or next(iter(disks), None)) is None:
        found.state("disk_controller", "none", config.line("boot"))
        return
    found.boot_disk, bus = disk, disks.get(disk, "hostdev")
    if bus == "scsi":
        model = config.values.get("scsihw", "lsi")
        found.state("disk_controller", _SCSI_MODELS.get(model, model), config.line("scsihw", disk))
    else:
        found.state("disk_controller", "virtio-blk" if bus == "virtio" else bus, config.line(disk))
    if size := re.fullmatch(
        r"(\d{1,18}(?:\.\d+)?)([KMGT]?)", config.properties(disk, "file").get("size", "")
    ):
        gib = float(size[1]) * 1024 ** ["", "K", "M", "G", "T"].index(size[2]) / 1024**3
        found.state("disk_gib", round(gib, 2), config.line(disk))


def _is_hard_disk(drive: dict[str, str]) -> bool:
    volume = drive.get("file") or drive.get("volume", "none")
    return drive.get("media") != "cdrom" and volume not in ("none", "cdrom") and not _is_cloud_init(volume)


def _is_cloud_init(volume: str) -> bool:
    return bool(re.search(r"[:/](vm-\d+-)?cloudinit(\.\w+)?$", volume))


def _devices(config: _Config, found: Definition) -> None:
    nics = sorted(
        (key for key in config.values if re.fullmatch(r"net\d{1,2}", key)), key=lambda key: int(key[3:])
    )
    models = {key: _nic_model(config.properties(key, "model")) for key in nics}
    unusual = [key for key, model in models.items() if model != "virtio"]
    found.state("nic_models", list(models.values()), config.line(*unusual, *nics))
    enabled = config.properties("agent", "enabled").get("enabled", "0").lower() in _TRUE
    found.state("guest_agent", enabled, config.line("agent"))


def _nic_model(nic: dict[str, str]) -> str:
    """Usually the model is the name of the property that holds the MAC."""
    return nic.get("model") or next((name for name in nic if _NIC_MODEL.fullmatch(name)), "unknown")


def _network_boot(config: _Config, found: Definition) -> None:
    boot, disk = config.properties("boot", "legacy"), found.boot_disk
    nics = [key for key in config.values if re.fullmatch(r"net\d+", key)]
    if "order" in boot and "legacy" not in boot:
        order = re.split("[; ]", boot["order"])
    else:
        # The older form, and the default, is letters: n for every NIC, and c for `bootdisk` alone.
        letters = {"c": [config.values.get("bootdisk", "")], "n": nics}
        order = [key for letter in boot.get("legacy", "cdn") for key in letters.get(letter, [])]
    if disk and next((key for key in order if key == disk or key in nics), disk) != disk:
        found.risk(
            "boot" if disk in order else "boot without disk",
            f"Set `boot: order={disk}`.",
            config.line("boot"),
        )
    elif disk and "order" in boot and disk not in order:
        found.warn(
            "boot", "No hard disk is in the boot order.", f"Set `boot: order={disk}`.", config.line("boot")
        )


def _risks(config: _Config, found: Definition) -> None:
    # With no `balloon` the device is there, but nothing inflates it. `shares: 0` pins it at `balloon`.
    least = found.number("balloon", config.values.get("balloon", "0"), config.line("balloon"))
    if 0 < least < found.values["memory_mib"]:
        found.risk("balloon", "Set `balloon: 0`.", config.line("balloon"))
    for key in filter(_DRIVE.fullmatch, config.values):
        if _is_hard_disk(drive := config.properties(key, "file")) and drive.get("cache") == "unsafe":
            found.risk("cache", f"Give {key} `cache=none`.", config.line(key))


def _remarks(config: _Config, found: Definition) -> None:
    for line in config.unread[:5]:
        found.warn("config", "The line is not `key: value`, so Proxmox skips it.", "Mend or remove it.", line)
    if (bios := config.values.get("bios", "seabios")) not in ("ovmf", "seabios"):
        message = f"bios is {bios[:40]!r}, which is not one of Proxmox's values. It is read as seabios."
        found.warn("config", message, "Write `ovmf` or `seabios`, alone.", config.line("bios"))
    if pending := [key for key in config.pending if _JUDGED.fullmatch(key)]:
        message = f"Pending changes to {', '.join(pending)} are not judged: they apply at the next cold boot."
        found.warn("pending", message, "Check the config again after that.", config.pending[pending[0]])
    for key in filter(_DRIVE.fullmatch, config.values):
        if _is_cloud_init(config.properties(key, "file").get("file", "")):
            message = f"{key} is Proxmox's own cloud-init drive, which competes with the node's seed."
            found.warn(
                "datasource", message, f"Remove {key}, and attach the seed ISO as a CD.", config.line(key)
            )
