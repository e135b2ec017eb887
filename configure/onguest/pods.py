"""The control-plane pods as the node itself sees them, for when no API server can say."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from .system import processes, tail

COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
SERVICES = ("containerd", "kubelet", "keepalived")
_CAUSE = re.compile(r'^(panic|fatal|Error|F\d{4} |flag provided|invalid value)|"level":"(fatal|panic)"')


def _time(line: str) -> float | None:
    try:
        return datetime.fromisoformat(line.split(" ", 1)[0]).timestamp()
    except ValueError:
        return None


def excerpt(texts: list[str], count: int) -> list[str]:
    """The last lines, after any that name a cause: usage text or a stack trace often follows those."""
    texts = [text for text in texts if text.strip()]
    causes = [text for text in texts[:-count] if _CAUSE.search(text)][-3:]
    return [*causes, "...", *texts[-count:]] if causes else texts[-count:]


def _last_start(log: Path, lines: int) -> dict[str, Any]:
    with log.open("rb") as file:
        first = file.readline().decode(errors="replace")
        file.seek(max(0, os.fstat(file.fileno()).st_size - max(1 << 16, 400 * lines)))
        last = file.read().decode(errors="replace").splitlines()
    began, ended = _time(first), _time(last[-1] if last else "")
    return {
        "log": str(log),
        "restarts": int(log.stem),
        "lived": ended - began if began and ended else 0,
        # A line is: time, stream, a flag, the text.
        "lines": excerpt([line.split(" ", 3)[-1] for line in last], lines),
    }


def stopped() -> list[str]:
    running = set(processes().values())
    return [name for name in SERVICES if name not in running]


def control_plane_pods(lines: int) -> list[dict[str, Any]]:
    return _last_starts(COMPONENTS, lines, lambda uid: True)


def system_pods(lines: int) -> list[dict[str, Any]]:
    """Only those that the kubelet still has: a log outlives its pod, and would name a cause that is past."""
    names = (*COMPONENTS, "coredns", "kube-proxy")
    return _last_starts(names, lines, lambda uid: Path("/var/lib/kubelet/pods", uid, "volumes").exists())


def _last_starts(names: Sequence[str], lines: int, counts: Callable[[str], bool]) -> list[dict[str, Any]]:
    running = set(processes().values())
    found = []
    for name in names:
        logs = Path("/var/log/pods").glob(f"kube-system_{name}-*/{name}/*.log")
        try:
            kept = (log for log in logs if counts(log.parts[-3].rpartition("_")[2]))
            newest = max(kept, key=lambda log: log.stat().st_mtime)
            found.append({"name": name, "running": name[:15] in running, **_last_start(newest, lines)})
        except (ValueError, OSError):
            continue  # Never started, or the kubelet is just clearing an old log away.
    return found


def pod_logs(size: int) -> dict[str, str]:
    """The log ends of the cluster's own pods. A site's workloads may log anything, and are left out."""
    found = {}
    root = Path("/var/log/pods")
    for log in (*root.glob("kube-system_*/*/*.log"), *root.glob("omnia-guest_*/*/*.log")):
        with contextlib.suppress(OSError):
            found[str(log.relative_to(root))] = tail(log, size)
    return found
