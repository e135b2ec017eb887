"""Our own build, from an empty stage cache to a rebuild with nothing changed."""

import json
import shutil
import statistics
import sys
from pathlib import Path

from omnia_guest.builder.rootfs import elements
from omnia_guest.core import paths

from .setting import Figures, Setting

_EDITED = "omnia-system/static/etc/ssh/sshd_config.d/10-omnia-guest.conf"


def measure(setting: Setting) -> Figures:
    work, figures = setting.work, {"memory": 0.0}

    def child(name: str, *arguments: str | Path) -> float:
        (work / "ours.raw").unlink(missing_ok=True)
        argv = [sys.executable, "-P", Path(__file__).with_name("child.py"), work / "report.json", *arguments]
        seconds = setting.run("ours", argv, {"OMNIA_GUEST_CACHE": str(work / "cache")})
        report = json.loads((work / "report.json").read_text())
        figures["memory"] = max(figures["memory"], report["bytes"])
        figures.update({f"{name}: {step}": time for step, time in report["steps"].items()})
        return seconds

    def build(name: str, *options: str | Path) -> float:
        shutil.rmtree(work / "candidate", ignore_errors=True)
        return child(name, "cli", "build", "--out", work / "candidate", *options)

    _empty_cache(work / "cache")
    figures["empty"] = child("empty", "raw", setting.lock, elements.BUNDLED)
    shutil.rmtree(kubernetes_files(setting).parent)
    child("given", "kubernetes", setting.lock, elements.BUNDLED)
    figures["Kubernetes' files alone"] = figures.pop("given: alone")
    shutil.rmtree(work / "elements", ignore_errors=True)
    with (shutil.copytree(elements.BUNDLED, work / "elements") / _EDITED).open("a") as file:
        file.write("MaxAuthTries 4\n")
    figures["edited"] = child("edited", "raw", setting.lock, work / "elements")

    child("compress", "compress", setting.lock, elements.BUNDLED)
    figures["compress"] = sum(figures[f"compress: {s}"] for s in ("Write the qcow2", "Compress the raw disk"))
    locked = ("--lock", setting.lock, "--offline")
    figures["evidence"] = build("evidence", *locked)
    figures["unchanged"] = statistics.median(build("unchanged", *locked) for _ in range(3))
    figures["qcow2"] = qcow2(setting).stat().st_size
    figures["raw.zst"] = next((work / "candidate").glob("*.raw.zst")).stat().st_size
    return figures


def qcow2(setting: Setting) -> Path:
    return next((setting.work / "candidate").glob("*.qcow2"))


def kubernetes_files(setting: Setting) -> Path:
    """Kubernetes' programs and images. No other tool makes them, so the others are given ours."""
    return next((setting.work / "cache/stages").glob("kubernetes-*")) / "result"


def _empty_cache(cache: Path) -> None:
    """No stages, but the downloads and guestfs's appliance."""
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir()
    for name in ("pool", "apt", "guestfs"):
        (paths.cache_dir() / name).mkdir(exist_ok=True)
        (cache / name).symlink_to(paths.cache_dir() / name)
