"""What maintenance needs: to stop the control plane, see the certificate it serves, and list snapshots."""

import contextlib
import os
import signal
import ssl
from pathlib import Path

from .pods import COMPONENTS
from .system import processes, until


def end_control_plane(seconds: float) -> None:
    """A running kubelet starts them again. An API server with open watches outlasts SIGTERM by a minute."""
    names = {name[:15] for name in COMPONENTS}
    end_processes([pid for pid, name in processes().items() if name in names], seconds)


def end_processes(pids: list[int], seconds: float) -> None:
    ids = set(pids)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in ids & processes().keys():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        if until(lambda: ids.isdisjoint(processes()), seconds / 2):
            return
    raise TimeoutError(f"the processes {sorted(ids & processes().keys())} do not end")


def served_certificate(address: str, port: int, seconds: float) -> str:
    try:
        return ssl.get_server_certificate((address, port), timeout=seconds)
    except OSError:
        return ""


def list_files(folder: str, pattern: str) -> list[tuple[str, int, float]]:
    """The name, size and time of each."""
    found = []
    for path in Path(folder).glob(pattern):
        with contextlib.suppress(FileNotFoundError):  # just pruned
            found.append((path.name, path.stat().st_size, path.stat().st_mtime))
    return found


CALLS = [end_control_plane, served_certificate]
