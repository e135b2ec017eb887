"""What `onguest` reads in a VM that fits the profile."""

from omnia_guest.configure.guests.observed import Hardware

GOOD_HARDWARE = Hardware(
    os_release='PRETTY_NAME="Debian GNU/Linux 13 (trixie)"\nVERSION_ID="13"\nID=debian',
    arch="x86_64",
    efi=True,
    secure_boot=False,
    pci=[
        {"vendor": "8086", "device": "29c0", "class": "060000"},
        {"vendor": "1af4", "device": "1041", "class": "020000"},
    ],
    disk_drivers=["virtio_blk", "virtio-pci", "pcieport"],
    seed_drivers=["sr", "ahci"],
    disk_bytes=20 << 30,
    root_bytes=19 << 30,
    cpuinfo="model name\t: QEMU Virtual CPU\nflags\t\t: fpu cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3",
    vcpus=2,
    memory_bytes=1950 << 20,
    agent={"port": False, "commands": [], "config": "", "unit": ""},
)
