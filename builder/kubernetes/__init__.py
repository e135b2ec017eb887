"""The Kubernetes stage: the node's programs and the bundled images, laid out as in the guest."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..rootfs import guest_tools
from ..sources.bundled import NODE_PROGRAMS, REPOSITORY
from ..sources.lock import Lock
from . import binaries, images, oci

IMAGES = "usr/share/omnia-guest/images"


def prepare(
    lock: Lock, blobs: Mapping[str, Path], base: Path, work: Path, out: Path, *, offline: bool
) -> None:
    """`blobs` holds the files of the lock's programs and images, by digest."""
    assemble(lock, blobs, binaries.unpack(lock, blobs, work, offline=offline), base, work, out)


def assemble(lock: Lock, blobs: Mapping[str, Path], bin: Path, base: Path, work: Path, out: Path) -> None:
    """The part of `prepare` that needs Debian's tree, `base`. `bin` holds the unpacked programs."""
    binaries.check_versions(lock, bin, base)
    pause_tag = _pause_tag(lock, base, bin)
    assembler = images.Assembler(base, work)
    recipes = images.recipes(lock, base, bin, pause_tag)
    with ThreadPoolExecutor(os.cpu_count()) as workers:  # zstd gives a layer of this size one thread
        made = dict(zip(recipes, workers.map(assembler.assemble, recipes.values()), strict=True))
    bundled = {key: (f"{REPOSITORY}/{key}:{recipe.tag}", made[key]) for key, recipe in recipes.items()}
    for image in lock.images:
        name = f"{REPOSITORY}/pause:{pause_tag}" if image.key == "pause" else image.name
        bundled[image.key] = (name, {blob.sha256: blobs[blob.sha256] for blob in image.blobs})
    oci.write_layouts(out / IMAGES, bundled)
    for path in out.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (out / "usr/bin").mkdir()
    (out / "usr/bin").chmod(0o755)
    for name in NODE_PROGRAMS:
        (bin / name).rename(out / "usr/bin" / name)
    if (bin / "helm").exists():
        (bin / "helm").rename(out / "usr/bin/helm")


def image_names(prepared: Path) -> dict[str, str]:
    """Each image's full name, by its short one."""
    lines = (prepared / IMAGES / "index").read_text().splitlines()
    return {key: name for name, key in map(str.split, lines)}


def _pause_tag(lock: Lock, base: Path, bin: Path) -> str:
    """kubeadm is the one source of this tag, for its own checks and for containerd."""
    listed = guest_tools.run(
        base, bin / "kubeadm", "config", "images", "list", "--kubernetes-version", lock.kubernetes
    )
    return str(re.findall(r"/pause:(\S+)", listed)[0])
