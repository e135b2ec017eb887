"""libvirt with no daemon: each worker loads the QEMU driver, inside namespaces that only the lab is in."""

import grp
import os
import pwd
import stat
from pathlib import Path

from ...core import files
from ..lab import labs
from ..lab.accelerator import Name
from ..lab.enclosure import TUN, Words
from ..lab.plan import Plan

# Short, as socket paths must be, and open to QEMU's user wherever the lab's folder really lies.
INSIDE = Path("/run/omnia-lab")
# Debian's driver does not load without this user, whom only the daemon's package creates.
_USER, _ID = "libvirt-qemu", 64055
_CAPABILITIES = ("CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_NET_BIND_SERVICE")  # for bridges, and DHCP
_KVM = Path("/dev/kvm")


def enclosure(lab: labs.Lab, accelerator: Name) -> Words:
    options: Words = ["--unshare-net", "--unshare-ipc", "--tmpfs", "/run", "--bind", lab.folder, INSIDE]
    options += ["--perms", "0755", "--dir", "/dev/net", "--dev-bind", TUN, TUN]
    if os.geteuid():
        # The user keeps their id and groups, and so their right to /dev/kvm. These hold in the lab alone.
        options += [word for name in _CAPABILITIES for word in ("--cap-add", name)]
    if accelerator == "kvm":
        options += ["--dev-bind", _KVM, _KVM]
    accounts = (
        ("passwd", pwd.getpwnam, f"{_USER}:x:{_ID}:{_ID}::/nonexistent:/usr/sbin/nologin"),
        ("group", grp.getgrnam, f"{_USER}:x:{_ID}:"),
    )
    for name, look_up, line in accounts:
        try:
            look_up(_USER)
        except KeyError:
            real = Path("/etc", name)
            files.write(lab.folder / name, real.read_bytes().rstrip() + f"\n{line}\n".encode())
            options += ["--ro-bind", lab.folder / name, real]
    return [*options, "--tmpfs", labs.home()]  # other labs' sockets


def uri(plan: Plan, disk: Path) -> str:
    root = plan.folder / "libvirt" / str(os.getpid())
    settings = [
        *('stdio_handler = "file"', "cgroup_controllers = []", "namespaces = []"),
        *('security_driver = "none"', "remember_owner = 0", "seccomp_sandbox = 1"),
        "max_core = 0",  # newer libvirt lifts this limit, which a container may forbid
        *_account(plan.accelerator, disk),
    ]
    files.write(root / "etc" / "qemu.conf", "\n".join([*settings, ""]))
    return f"qemu:///embed?root={root}"


def _account(accelerator: Name, disk: Path) -> list[str]:
    """QEMU runs unprivileged wherever that lets it read the disk and use its accelerator."""
    if os.geteuid():
        return []
    kvm = _KVM.stat() if accelerator == "kvm" else None
    if not disk.stat().st_mode & stat.S_IROTH or (kvm and not kvm.st_mode & stat.S_IWGRP):
        return ['user = "+0"', 'group = "+0"']
    return [f'group = "+{kvm.st_gid}"'] if kvm else []
