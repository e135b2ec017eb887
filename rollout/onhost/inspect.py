"""Report a host's facts, and which of the asked checks fail. It changes nothing."""

from __future__ import annotations

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .common import Refused, attempt, complaint, run, tries

IN_MEMORY = ("tmpfs", "ramfs", "rootfs", "squashfs")


def work(request: dict[str, Any]) -> dict[str, Any]:
    if "cloud_init_seconds" in request:
        for _ in tries(request["cloud_init_seconds"], interval=3):
            if (status := cloud_init())["status"] not in request["unfinished"]:
                break
        return {"failed": [], "cloud_init": status}
    state = {"state_check": request.get("state_check"), "seconds": request.get("seconds", 0)}
    for _ in tries(state["seconds"]):
        stale = list(failures(state))
        if not (failed := [*failures({**request, "state_check": None}), *stale]):
            break
    cmdline = Path("/proc/cmdline").read_text().strip()
    root = run("findmnt", "--noheadings", "--output", "FSTYPE", "/").strip()
    running = processes() if "servers" in request else {}
    return {
        "failed": failed,
        "stale": stale,
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "kernel": os.uname().release,
        "cmdline": cmdline,
        "diskless": "root=live:" in cmdline or root in IN_MEMORY,
        "packages": {name: installed(name) for name in request.get("packages", [])},
        "servers": [name for name in request.get("servers", []) if name in running or is_active(name)],
        "slurm_names": slurm_names(running),
        "cloud_init": cloud_init() if request.get("cloud_init") else None,
        "commands": {key: said(command) for key, command in request.get("commands", {}).items()},
    }


def cloud_init() -> dict[str, str]:
    """Its exit code is 0 while it runs, and its `status` may be "error" before it has ended."""
    ran = attempt("cloud-init", "status", "--format", "json")
    if ran.returncode == 127:
        return {"status": "absent", "detail": ""}
    try:
        found = json.loads(ran.stdout)
        status = "running" if "running" in found.get("extended_status", "") else found["status"]
    except (ValueError, KeyError):
        return {"status": "unknown", "detail": f"cloud-init status {complaint(ran)}"}
    detail = "; ".join(found.get("errors") or []) or found.get("detail") or ""
    return {"status": status.replace("not run", "not started"), "detail": " ".join(detail.split())[:300]}


def processes() -> dict[str, list[list[str]]]:
    """The command lines of this host's own processes, by name."""
    found: dict[str, list[list[str]]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            name, words = ((folder / part).read_text(errors="replace") for part in ("comm", "cmdline"))
            if words:
                found.setdefault(name.strip(), []).append(words.split("\0"))
    return found


def slurm_names(running: dict[str, list[list[str]]]) -> list[str]:
    """The names under which this host takes jobs. Jobs outlive a slurmd that is stopped."""
    daemons = running.get("slurmd") or ([[]] if "slurmstepd" in running else [])
    given = [re.search(r"(?:^| )-[bcDMsvZ]*N ?(\S+)", " ".join(words)) for words in daemons]
    names = {each[1] for each in given if each}
    if not all(given):
        # As slurmd does: the node whose NodeHostname this is. A dynamic node has its hostname.
        aliases = attempt("scontrol", "show", "aliases", seconds=30)
        names.update(
            ([] if aliases.returncode else aliases.stdout.split()) or [socket.gethostname().split(".")[0]]
        )
    return sorted(names)


def failures(request: dict[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys(request.get("services", [])):
        if not is_active(name):
            yield f"The service {name} is not active."
    for path in request.get("mounts", []):
        # `stat --file-system` asks the server, so a hung NFS mount fails too.
        if any(attempt(*argv, path, seconds=20).returncode for argv in (["stat", "-f"], ["mountpoint"])):
            yield f"{path} is not mounted, or does not answer."
    for path in request.get("secrets", []):
        if not Path(path).is_file() or not Path(path).stat().st_size:
            yield f"The secret {path} is missing or empty."
        elif Path(path).stat().st_mode & 0o007:
            yield f"The secret {path} is open to other users."
    for each in request.get("certificates", []):
        trust = ["-no-CApath", "-no-CAstore", "-CAfile", each["ca"]] if each["ca"] else []
        if (ran := attempt("openssl", "verify", *trust, "-untrusted", each["file"], each["file"])).returncode:
            yield f"The certificate {each['file']} is not trusted: openssl {complaint(ran)}"
    for place in request.get("connect", []):
        host, _, port = place.rpartition(":")
        try:
            socket.create_connection((host, int(port)), 10).close()
        except (OSError, OverflowError) as error:
            yield f"It cannot connect to {place}: {error}."
    scripts = {f"checks[{index}]": script for index, script in enumerate(request.get("checks", []))}
    for name, script in {**scripts, "state_check": request.get("state_check")}.items():
        if script and (ran := attempt("sh", script=script, seconds=max(request["seconds"], 30))).returncode:
            yield f"The site's {name} {complaint(ran)}"


def is_active(service: str) -> bool:
    return attempt("systemctl", "is-active", "--quiet", service).returncode == 0


def installed(name: str) -> str | None:
    deb = attempt("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}", name)
    status, _, version = deb.stdout.partition(" ")
    if not deb.returncode and status not in ("not-installed", "config-files"):
        return version if status == "installed" else f"{version} ({status})"
    rpm = attempt("rpm", "--query", "--queryformat=%{VERSION}-%{RELEASE} ", name)
    if not rpm.returncode:
        return rpm.stdout.strip()
    # rpm says "is not installed" also when it cannot open its database, after an error.
    rpm_knows = rpm.returncode == 127 or (rpm.returncode == 1 and "error:" not in rpm.stderr)
    if deb.returncode not in (0, 1, 127) or not rpm_knows:
        raise Refused(
            f"The version of {name} cannot be read: its query {complaint(deb if rpm_knows else rpm)}"
        )
    return None


def said(script: str | None) -> str | None:
    ran = attempt("sh", script=script or "")
    return None if ran.returncode else ran.stdout.strip()[:100] or None
