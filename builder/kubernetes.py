"""The Kubernetes stage: the node's programs and the bundled images, laid out as in the guest."""

import re
import shutil
from pathlib import Path

from ..core.findings import Failure, Finding, Stage
from . import conda, images, oci, programs
from .lock import Lock

NODE_PROGRAMS = ("kubeadm", "kubectl", "kubelet")
IMAGES = "usr/share/omnia-guest/images"


def prepare(lock: Lock, base: Path, work: Path, out: Path, *, offline: bool) -> None:
    bin = _gather(lock, work, offline)
    _check_version(lock, base, bin)
    assembler = images.Assembler(base, work)
    bundled = {
        key: (f"{images.REPOSITORY}/{key}:{recipe.tag}", assembler.assemble(recipe))
        for key, recipe in images.recipes(lock, base, bin, _pause_tag(lock, base, bin)).items()
    }
    oci.write_layouts(out / IMAGES, bundled)
    for path in out.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (out / "usr/bin").mkdir()
    (out / "usr/bin").chmod(0o755)
    for name in NODE_PROGRAMS:
        (bin / name).rename(out / "usr/bin" / name)


def image_names(prepared: Path) -> dict[str, str]:
    """Each image's full name, by its short one."""
    lines = (prepared / IMAGES / "index").read_text().splitlines()
    return {key: name for name, key in map(str.split, lines)}


def _gather(lock: Lock, work: Path, offline: bool) -> Path:
    bin = work / "bin"
    bin.mkdir()
    for package in lock.conda:
        conda.extract(package, work / package.name, offline=offline)
        for name in (*NODE_PROGRAMS, *images.SERVERS, "coredns"):
            if (found := work / package.name / "bin" / name).exists():
                found.replace(bin / name).chmod(0o755)
        shutil.rmtree(work / package.name)
    return bin


def _check_version(lock: Lock, base: Path, bin: Path) -> None:
    said = programs.run(base, bin / "kubeadm", "version", "--output", "short").strip()
    if said.removeprefix("v") != lock.kubernetes:
        message = f"kubeadm is {said}, and the build is for Kubernetes {lock.kubernetes}."
        fix = "Give the version that the programs have."
        raise Failure(Finding(Stage.INPUT, message, fix, field="kubernetes", found=said))


def _pause_tag(lock: Lock, base: Path, bin: Path) -> str:
    """kubeadm is the one source of this tag, for its own checks and for containerd."""
    listed = programs.run(
        base, bin / "kubeadm", "config", "images", "list", "--kubernetes-version", lock.kubernetes
    )
    return str(re.findall(r"/pause:(\S+)", listed)[0])
