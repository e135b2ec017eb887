"""The two walls, both bubblewrap: one around a lab's workers, and one between them and the product."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..core.findings import Failure, Finding, Stage

Words = list[str | Path]
# When the first process of a PID namespace dies the kernel kills the rest, so no VM outlives `kill -9`.
_MORTAL = ("--unshare-pid", "--proc", "/proc", "--die-with-parent")


def require_root() -> None:
    if os.geteuid():
        message = "The lab makes namespaces and network devices, which needs root."
        raise Failure(Finding(Stage.INPUT, message, "Run it with sudo, or use `make release`."))


def around_lab(options: Sequence[str | Path], *, candidate: Path, workdir: Path) -> Words:
    """The candidate is read-only inside, so the disk that was signed is the disk that is published."""
    return [
        *("bwrap", "--bind", "/", "/", "--dev", "/dev", *_MORTAL, *options),
        *("--ro-bind", candidate, candidate, "--bind", workdir, workdir, "--chdir", workdir),
    ]


def around_product(*, home: Path, hidden: Sequence[Path], readable: Sequence[Path]) -> Words:
    """No device, no sight of the lab's processes or of sockets in `hidden`, and only `home` to write in."""
    return [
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
