from dataclasses import replace

import pytest
from omnia_guest.builder.image import inspection
from omnia_guest.builder.image.host import Traces

HOST = Traces(mirrors=("mirror.example",), certificates=("QUJDREVG",))
DRIVERS = ["virtio_blk", "virtio_scsi", "sd_mod", "sr_mod", "ahci", "isofs", "virtio_net"]
ENTRY = "/efi/loader/entries/omnia-guest.conf"


def initramfs(drivers):
    return "".join(f"/{name}.ko\n{name}.ko\0" for name in drivers).encode()


CLEAN = inspection.Facts(
    table="gpt",
    root_uuid="1234",
    esp=["EFI/BOOT/BOOTX64.EFI", "EFI/BOOT/grubx64.efi", "omnia-guest/vmlinuz"],
    guestfs="1.48.6",
    files={
        "/etc/machine-id": b"",
        "/etc/passwd": b"root:x:0:0::/root:/bin/bash\n",
        "/etc/shadow": b"root:*:1::::::\nsshd:!*:1::::::\n",
        "/var/lib/dpkg/status": b"Package: qemu-guest-agent\n",
        "/efi/omnia-guest/initrd.img": initramfs(DRIVERS),
        ENTRY: b"options root=UUID=1234 ro\n",
    },
)
FAULTS = [
    ("machine-id", "/etc/machine-id", b"0123456789abcdef0123456789abcdef\n"),
    ("machine-id", "/var/lib/dbus/machine-id", b"0123456789abcdef0123456789abcdef\n"),
    ("host-keys", "/etc/ssh/ssh_host_ed25519_key", b"key"),
    ("authorized-keys", "/home/omnia/.ssh/authorized_keys", b"ssh-ed25519 AAAA"),
    ("passwords", "/etc/shadow", b"root:$y$j9T$abc:1::::::\n"),
    ("passwords", "/etc/shadow", b"root:!$y$j9T$abc:1::::::\n"),
    ("passwords", "/etc/shadow", b"root::1::::::\n"),
    ("passwords", "/etc/shadow", b""),
    ("passwords", "/etc/passwd", b"root::0:0::/root:/bin/bash\n"),
    ("cloud-init-state", "/var/lib/cloud/data/instance-id", b"i-1"),
    ("cloud-init-state", "/var/lib/cloud/seed/nocloud/user-data", b""),
    ("build-host-mirror", "/etc/apt/sources.list", b"deb http://mirror.example/debian trixie main"),
    ("build-host-certificate", "/etc/ssl/certs/all.crt", b"-----BEGIN CERTIFICATE-----\nQUJD\nREVG\n"),
    ("provider-agents", "/var/lib/dpkg/status", b"Package: bash\n\nPackage: open-vm-tools\n"),
    ("boot-drivers", "/efi/omnia-guest/initrd.img", initramfs(DRIVERS[1:])),
    ("boot-path", ENTRY, b"options root=UUID=9999 ro\n"),
]


def test_a_clean_disk_passes():
    assert inspection.judge(CLEAN, HOST) == []


@pytest.mark.parametrize(("check", "path", "content"), FAULTS)
def test_each_fault_fails_its_own_check(check, path, content):
    findings = inspection.judge(replace(CLEAN, files={**CLEAN.files, path: content}), HOST)
    assert [finding.field for finding in findings] == [check]


def test_every_check_is_made_to_fail():
    assert {check for check, _, _ in FAULTS} == set(inspection.CHECKS)


def test_all_faults_are_reported_at_once():
    assert len(inspection.judge(replace(CLEAN, table="msdos", esp=[]), HOST)) == 4
