"""Install exactly the given package files, newer or older. Nothing is fetched, so all of it is signed."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Any

from .common import Refused, alone, attempt, run

DPKG = ("dpkg", "--force-confdef", "--force-confold")


def work(request: dict[str, Any]) -> dict[str, Any]:
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    seconds = request["seconds"]
    paths = [Path(request["folder"], each["name"]) for each in request["packages"]]
    with alone():
        for path in paths:
            if sha256(path) != path.stem:  # a kept package is named after its digest
                raise Refused(f"{path} changed on its way here.")
        if debs := [str(path) for path in paths if path.suffix == ".deb"]:
            run(*DPKG, "--install", *debs, seconds=seconds)
        if rpms := [str(path) for path in paths if path.suffix == ".rpm"]:
            run("rpm", "--upgrade", "--oldpackage", "--replacepkgs", *rpms, seconds=seconds)
        if names := [name for name in request["remove"] if not attempt("rpm", "--query", name).returncode]:
            run("rpm", "--erase", *names, seconds=seconds)
        if request["remove"] and shutil.which("dpkg"):
            run(*DPKG, "--force-remove-reinstreq", "--remove", *request["remove"], seconds=seconds)
        for old in Path(request["folder"]).glob("*"):
            if old not in paths and old.stat().st_mtime < time.time() - 86400:
                old.unlink()
        if request["restart"]:
            run("systemctl", "daemon-reload")
            attempt(
                "systemctl", "reset-failed", *request["restart"]
            )  # or a crash loop's limit blocks the start
            run("systemctl", "restart", *request["restart"], seconds=seconds)
    return {}


def sha256(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            sha.update(chunk)
    return sha.hexdigest()
