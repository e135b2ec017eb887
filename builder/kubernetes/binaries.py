"""Gather Kubernetes' programs, CoreDNS and Helm, from conda-forge, upstream or the build file."""

import shutil
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ...core.findings import Failure, Finding, Stage
from ..rootfs import guest_tools
from ..sources import conda
from ..sources.bundled import ARCHIVE, PROGRAMS, needed, require_x86_64
from ..sources.lock import Lock

_VERSION_ARGUMENTS = {"kubeadm": ("version", "--output", "short"), "kubectl": ("version", "--client")}


def gather(lock: Lock, blobs: Mapping[str, Path], base: Path, work: Path, *, offline: bool) -> Path:
    """A folder of the programs, which are of the lock's version."""
    check_versions(lock, bin := unpack(lock, blobs, work, offline=offline), base)
    return bin


def check_versions(lock: Lock, bin: Path, base: Path) -> None:
    # conda-forge's are one build, pinned by us.
    for name in needed([image.key for image in lock.images]) if lock.programs else ["kubeadm"]:
        _check(bin / name, lock.kubernetes, base)


def unpack(lock: Lock, blobs: Mapping[str, Path], work: Path, *, offline: bool) -> Path:
    """The part of `gather` that needs no Debian, and so may be done beforehand."""
    bin = work / "bin"
    bin.mkdir()
    for package in lock.conda:
        conda.extract(package, work / package.name, offline=offline)
        for name in (*PROGRAMS, "coredns", "helm"):
            if (found := work / package.name / "bin" / name).exists():
                found.replace(bin / name)
        shutil.rmtree(work / package.name)
    for program in sorted(lock.programs, key=lambda each: each.name != ARCHIVE):
        if program.name == ARCHIVE:
            _extract(blobs[program.sha256], bin)
        else:
            shutil.copyfile(blobs[program.sha256], bin / program.name)
    for path in bin.iterdir():
        path.chmod(0o755)
    return bin


def _extract(archive: Path, bin: Path) -> None:
    try:
        with tarfile.open(archive) as members:
            for member in members:
                name = PurePosixPath(member.name).name
                if name in PROGRAMS and member.isfile() and (source := members.extractfile(member)):
                    with (bin / name).open("wb") as file:
                        shutil.copyfileobj(source, file, 1 << 20)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        fix = "Give a tar archive, such as kubernetes-server-linux-amd64.tar.gz."
        message = "kubernetes.archive is not a tar archive, or is cut short."
        raise Failure(Finding(Stage.INPUT, message, fix, field="kubernetes.archive")) from error


def _check(program: Path, version: str, base: Path) -> None:
    def refuse(problem: str, fix: str) -> Failure:
        return Failure(Finding(Stage.INPUT, f"{program.name} {problem}.", fix, field="kubernetes"))

    if not program.exists():
        raise refuse("is not among the build's programs", "Add it to kubernetes.programs in the build file.")
    require_x86_64(program)
    said = guest_tools.run(base, program, *_VERSION_ARGUMENTS.get(program.name, ("--version",)))
    first = said.strip().partition("\n")[0].rpartition(" ")[2]
    # A vendor's build may add to the version, as in v1.34.3+site.1.
    if first.removeprefix("v").replace("+", "-").partition("-")[0] != version:
        problem = f"is {first or 'of no version'}, and the build is for Kubernetes {version}"
        raise refuse(problem, "Give the version that the programs have.")
