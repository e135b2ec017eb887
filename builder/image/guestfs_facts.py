"""Print, as JSON, what guestfs finds in a disk: guestfs_facts.py DISK FORMAT.

Debian builds guestfs for the system's Python, so this runs there and uses the standard library alone.
It only gathers; `inspection.py` judges.
"""

import base64
import json
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any, NoReturn

# Where an identity, a credential or a trace of the build host would be, and the package list.
FOLDERS = ("/etc", "/home", "/root", "/usr/local", "/var/lib/cloud", "/var/lib/dbus", "/var/lib/apt")
FILES = ("/var/lib/dpkg/status",)
UNREADABLE = 3  # the one exit code of a failure that says something about the disk
APPLIANCE_FAILED = 9


def gather(disk: str, disk_format: str, work: Path) -> dict[str, Any]:
    try:
        import guestfs

        guest = guestfs.GuestFS(python_return_dict=True)
        guest.add_drive_opts(disk, format=disk_format, readonly=True)
        guest.launch()
    except (ImportError, RuntimeError) as error:
        _give_up(error, APPLIANCE_FAILED)
    try:
        guest.mount_ro("/dev/sda2", "/")
        guest.mount_ro("/dev/sda1", "/efi")
        keep = (*FOLDERS, *FILES, "/efi/omnia-guest/initrd.img", "/efi/loader")
        return {
            "table": guest.part_get_parttype("/dev/sda"),
            "root_uuid": guest.vfs_uuid("/dev/sda2"),
            "esp": guest.find("/efi/"),
            "files": _read(guest, [path for path in keep if guest.exists(path)], work),
            "guestfs": "{major}.{minor}.{release}".format(**guest.version()),
        }
    except RuntimeError as error:
        # "config" is the state before a launch, to which it returns when QEMU dies.
        _give_up(error, APPLIANCE_FAILED if guest.is_config() else UNREADABLE)
    finally:
        guest.close()


def _give_up(error: Exception, code: int) -> NoReturn:
    print(error, file=sys.stderr)
    sys.exit(code)


def _read(guest: Any, paths: list[str], work: Path) -> dict[str, str]:
    found = {}
    for path in paths:
        if not guest.is_dir(path):
            guest.download(path, str(work / "file"))
            found[path] = (work / "file").read_bytes()
            continue
        guest.tar_out(path, str(work / "tar"))
        with tarfile.open(work / "tar") as archive:
            for member in archive:
                if (member.isfile() or member.islnk()) and (file := archive.extractfile(member)):
                    found[path + member.name.removeprefix(".")] = file.read()
    return {path: base64.b64encode(data).decode() for path, data in found.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        json.dump(gather(sys.argv[1], sys.argv[2], Path(folder)), sys.stdout)
