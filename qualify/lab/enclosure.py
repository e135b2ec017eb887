"""The two walls, both bubblewrap: one around a lab's workers, and one between them and the product."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from ...core.findings import Failure, Finding, Stage
from ...core.process import namespaces

Words = list[str | Path]
# When the first process of a PID namespace dies the kernel kills the rest, so no VM outlives `kill -9`.
_MORTAL = ("--unshare-pid", "--proc", "/proc", "--die-with-parent")
# Not --dev: for its terminals, bubblewrap nests a second user namespace, which cannot make a bridge.
_DEVICES = (
    *("--tmpfs", "/dev", "--perms", "1777", "--dir", "/dev/shm", "--symlink", "/proc/self/fd", "/dev/fd"),
    *(
        w
        for n in ("null", "zero", "full", "random", "urandom", "tty")
        for w in ("--dev-bind", f"/dev/{n}", f"/dev/{n}")
    ),
)
TUN = "/dev/net/tun"


def require_root() -> None:
    if os.geteuid():
        message = "A lab on an existing libvirt moves that daemon's network devices, which needs root."
        raise Failure(Finding(Stage.INPUT, message, "Run it with sudo, or leave out --connect."))


def require_network() -> None:
    """What a lab with guests on this host needs of it."""
    namespaces.require(other_users=False)
    if not os.access(TUN, os.R_OK | os.W_OK):
        message = (
            f"On the host {platform.node()}, this user cannot open {TUN}, which the guests' network needs."
        )
        fix = f"As root, run: modprobe tun; chmod 666 {TUN}"
        raise Failure(Finding(Stage.PROVIDER, message, fix, field=TUN))


def around_lab(options: Sequence[str | Path], *, candidate: Path, workdir: Path) -> Words:
    """The candidate is read-only inside, so the disk that was signed is the disk that is published."""
    return [
        *("bwrap", "--bind", "/", "/", *_DEVICES, *_MORTAL, *options),
        *("--ro-bind", candidate, candidate, "--bind", workdir, workdir, "--chdir", workdir),
    ]


def around_product(*, home: Path, hidden: Sequence[Path], readable: Sequence[Path]) -> Words:
    """No device, no sight of the lab's processes or of sockets in `hidden`, and only `home` to write in."""
    return [
        # bubblewrap refuses an ordinary user who has capabilities, as the lab's workers do.
        *(("setpriv", "--ambient-caps", "-all", "--inh-caps", "-all") if os.geteuid() else ()),
        *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", *_MORTAL, "--unshare-ipc"),
        *(word for path in hidden for word in _cover(path)),
        *(word for path in readable for word in ("--ro-bind", path, path)),
        *("--bind", home, home, "--chdir", home, "--clearenv"),
        *("--setenv", "HOME", home, "--setenv", "TMPDIR", home),
        *("--setenv", "PATH", os.defpath, "--setenv", "LC_ALL", "C.UTF-8"),
        # Under sudo, the checkout may lie in a home folder that is closed to a powerless root.
        *("--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"),
    ]


def _cover(path: Path) -> Words:
    return ["--ro-bind", "/dev/null", path] if path.is_socket() else ["--tmpfs", path]
