"""The guest's identity and its operating system's state."""

import json
import os
from pathlib import Path
from typing import Any

from .network import addresses
from .system import read


def _rows(path: str) -> list[list[str]]:
    rows = (line.split() for line in (read(path) or "").splitlines())
    return [row for row in rows if row and not row[0].startswith("#")]


def cloud_init() -> dict[str, Any]:
    """Read what `cloud-init status` reads: that command is slow, and its exit code says little."""
    # With the seed detached it stays off at later boots, and its last run's record counts.
    folder = Path("/var/lib/cloud/data" if Path("/run/cloud-init/disabled").exists() else "/run/cloud-init")
    try:
        status = json.loads(read(folder / "status.json") or "")["v1"]
    except (ValueError, KeyError):
        return {"state": "absent"}
    stages = [stage for stage in status.values() if isinstance(stage, dict)]
    return {
        "state": "done" if (folder / "result.json").exists() else "running",
        "datasource": status.get("datasource"),
        "errors": [str(error) for stage in stages for error in stage.get("errors", [])],
        "warnings": [
            str(warning)
            for level in ("CRITICAL", "ERROR", "WARNING")  # what it logged, and then went on
            for stage in stages
            for warning in stage.get("recoverable_errors", {}).get(level, [])
        ],
    }


def host() -> dict[str, Any]:
    resolvers = _rows("/run/systemd/resolve/resolv.conf") or _rows("/etc/resolv.conf")
    fstab_swap = [row[0] for row in _rows("/etc/fstab") if row[2:3] == ["swap"]]
    return {
        "hostname": os.uname().nodename,
        "machine_id": (read("/etc/machine-id") or "").strip(),
        "boot_id": (read("/proc/sys/kernel/random/boot_id") or "").strip(),
        "host_keys": [row[1] for key in Path("/etc/ssh").glob("ssh_host_*.pub") for row in _rows(str(key))],
        "manifest": read("/etc/omnia-guest/guest.json"),
        "swap": sorted({*(row[0] for row in _rows("/proc/swaps")[1:]), *fstab_swap}),
        "nameservers": [row[1] for row in resolvers if row[0] == "nameserver" and row[1:]],
        "addresses": addresses(),
        "cloud_init": cloud_init(),
    }
