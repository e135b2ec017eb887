"""A real libvirtd with its own network, processes, settings and state, which ends with the test."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from omnia_guest.core import files, wait

from tests.qualify.real import namespace, processes_in

# The daemon's own package makes this user, and also starts a service, so it is not installed.
ACCOUNTS = {"passwd": "libvirt-qemu:x:64055:64055::/:/usr/sbin/nologin", "group": "libvirt-qemu:x:64055:"}


@contextmanager
def libvirtd(folder):
    """Yields its URI, the words to enter its network namespace, and a function that lists its QEMUs."""
    with tempfile.TemporaryDirectory() as short, namespace() as (_, host):  # a socket's path must be short
        etc, socket = folder / "etc", Path(short, "libvirt-sock")
        files.write(etc / "libvirt/libvirtd.conf", f'unix_sock_dir = "{short}"\nauth_unix_rw = "none"\n')
        qemu = 'stdio_handler = "file"\ncgroup_controllers = []\nnamespaces = []\nremember_owner = 0\n'
        files.write(etc / "libvirt/qemu.conf", f'{qemu}security_driver = "none"\nmax_core = 0\n')
        wall = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--unshare-pid", "--proc", "/proc"]
        wall += ["--die-with-parent", "--dev-bind", "/dev/net", "/dev/net"]
        for path in ("/run", "/var/lib", "/var/cache", "/var/log"):
            wall += ["--perms", "0755", "--tmpfs", path]
        wall += ["--tmpfs", "/etc"]
        for name in ("ld.so.cache", "alternatives"):
            wall += ["--ro-bind", f"/etc/{name}", f"/etc/{name}"]
        for name, line in ACCOUNTS.items():
            files.write(etc / name, f"{Path('/etc', name).read_text()}{line}\n")
        for name in (*ACCOUNTS, "libvirt"):
            wall += ["--bind", etc / name, f"/etc/{name}"]
        # With the QEMU driver alone, it sets up no firewall and no storage.
        (drivers,) = Path("/usr/lib").glob("*/libvirt/connection-driver")
        wall += ["--tmpfs", drivers, "--ro-bind", *[drivers / "libvirt_driver_qemu.so"] * 2]
        start = ["sh", "-c", "readlink /proc/self/ns/pid; exec /usr/sbin/libvirtd"]
        with subprocess.Popen([*host, *wall, *start], stdout=subprocess.PIPE, text=True) as process:
            try:
                pids = Path(process.stdout.readline().strip())
                assert wait.until(socket.exists, timeout=120, interval=0.05)
                yield (
                    f"qemu+unix:///system?socket={socket}",
                    host,
                    lambda: [name for name in processes_in(pids).values() if name.startswith("qemu-system")],
                )
            finally:
                process.kill()
