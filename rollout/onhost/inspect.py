"""Report a host's facts, and which of the asked checks fail. It changes nothing."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .common import attempt, complaint, tries

IN_MEMORY = ("tmpfs", "ramfs", "rootfs", "squashfs")


def work(request: dict[str, Any]) -> dict[str, Any]:
    for _ in tries(request.get("seconds", 0)):
        if not (failed := list(failures(request))):
            break
    cmdline = Path("/proc/cmdline").read_text().strip()
    root = attempt("findmnt", "--noheadings", "--output", "FSTYPE", "/").stdout.strip()
    return {
        "failed": failed,
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "kernel": os.uname().release,
        "cmdline": cmdline,
        "diskless": "root=live:" in cmdline or root in IN_MEMORY,
        "packages": {name: installed(name) for name in request.get("packages", [])},
        "servers": [name for name in request.get("servers", []) if is_active(name)],
        "commands": {key: said(command) for key, command in request.get("commands", {}).items()},
    }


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
    return None if rpm.returncode else rpm.stdout.strip()


def said(script: str | None) -> str | None:
    ran = attempt("sh", script=script or "")
    return None if ran.returncode else ran.stdout.strip()[:100] or None
