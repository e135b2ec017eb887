"""Look into the finished disk with guestfs, and refuse one that is unsafe to clone or cannot boot."""

import base64
import fnmatch
import json
import platform
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...core import events, paths, process
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ..debian import dpkg
from .guestfs_facts import APPLIANCE_FAILED, UNREADABLE
from .host import Traces

RESULT = "evidence/inspection.json"
_SYSTEM_PYTHON = "/usr/bin/python3"
_INITRAMFS = "/efi/omnia-guest/initrd.img"
_BOOT_FILES = ("EFI/BOOT/BOOTX64.EFI", "EFI/BOOT/grubx64.efi", "omnia-guest/vmlinuz")
_DRIVERS = ("virtio_blk", "virtio_scsi", "sd_mod", "sr_mod", "ahci", "isofs", "virtio_net")
_AGENTS = (
    *("open-vm-tools*", "waagent", "walinuxagent", "hyperv-daemons", "google-guest-agent"),
    *("google-compute-engine*", "amazon-ssm-agent", "amazon-ec2-*", "ec2-instance-connect"),
    *("virtualbox-guest-*", "xe-guest-utilities", "nutanix-guest-*", "azure-vm-utils"),
)


@dataclass(frozen=True)
class Facts:
    table: str
    root_uuid: str
    esp: list[str]
    files: Mapping[str, bytes]
    guestfs: str

    def filled(self, *patterns: str) -> list[str]:
        return [p for p, data in self.files.items() if data.strip() and _matches(p, patterns)]

    def text(self, path: str) -> str:
        return self.files.get(path, b"").decode(errors="replace")


class Result(Model):
    format: Literal[1] = 1
    disk_sha256: str
    guestfs: str
    passed: tuple[str, ...]  # the checks; a disk that fails one gets no result


def gather(
    disk: Path, work: Path, accelerators: Sequence[str] = ("tcg",), kernel: Path | None = None
) -> Facts:
    """`kernel` is a tree with a kernel package in it, for the appliance. With none, it is the host's."""
    appliance = paths.cache_dir() / "guestfs"
    appliance.mkdir(parents=True, exist_ok=True)
    env = {"LIBGUESTFS_BACKEND": "direct", "LIBGUESTFS_CACHEDIR": str(appliance), "TMPDIR": str(work)}
    if kernel:
        modules = max((kernel / "usr/lib/modules").iterdir())
        env["SUPERMIN_KERNEL"] = str(kernel / "boot" / f"vmlinuz-{modules.name}")
        env |= {"SUPERMIN_KERNEL_VERSION": modules.name, "SUPERMIN_MODULES": str(modules)}
    script = Path(__file__).with_name("guestfs_facts.py")
    argv: process.Argv = [
        *process.TIED,
        *_with_modules_folder(work),
        _SYSTEM_PYTHON,
        "-I",
        script,
        disk,
        "qcow2",
    ]
    for accelerator in accelerators:
        env["LIBGUESTFS_BACKEND_SETTINGS"] = f"force_{accelerator}"
        try:
            ran = process.run(argv, stage=Stage.PROVIDER, timeout=1200, env=env, check=False)
        except Failure as failure:
            ran = process.Completed(APPLIANCE_FAILED, "", str(failure))
        if ran.returncode in (0, UNREADABLE):
            return _facts(ran)
        said = ran.stderr.strip() or f"it was killed (status {ran.returncode})"
        if accelerator != accelerators[-1]:
            events.note(f"guestfs did not run under KVM, so it goes on in emulation: {said}")
    message = f"A fault of the host {platform.node()}, not of the disk: guestfs's appliance failed.\n{said}"
    fix = "Run `omnia-release doctor`, and check the host's free memory."
    raise Failure(Finding(Stage.PROVIDER, message, fix, field="guestfs"))


def _with_modules_folder(work: Path) -> list[str | Path]:
    """supermin, which makes the appliance, fails where no kernel was ever installed: it wants this folder."""
    lib = Path("/usr/lib")
    if (lib / "modules").exists():
        return []
    words: list[str | Path] = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", lib]
    for path in lib.iterdir():
        words += ["--symlink", path.readlink(), path] if path.is_symlink() else ["--ro-bind", path, path]
    # In a user namespace root's files are nobody's, so in the appliance these would be setuid nobody.
    for name in ("mount", "umount"):
        shutil.copyfile(f"/usr/bin/{name}", work / name)
        (work / name).chmod(0o755)
        words += ["--ro-bind", work / name, f"/usr/bin/{name}"]
    return [*words, "--dir", lib / "modules"]


def _facts(ran: process.Completed) -> Facts:
    if ran.returncode:
        message = f"guestfs cannot read the disk.\n{ran.stderr.strip()}"
        raise Failure(Finding(Stage.ARTIFACT, message, "Change the element that causes it, and build again."))
    found = json.loads(ran.stdout)
    found["files"] = {path: base64.b64decode(data) for path, data in found["files"].items()}
    return Facts(**found)


def judge(facts: Facts, host: Traces) -> list[Finding]:
    fix = "Change the element that causes it, and build again."
    return [
        Finding(Stage.ARTIFACT, f"The disk fails inspection: {problem}.", fix, field=name)
        for name, check in CHECKS.items()
        for problem in check(facts, host)
    ]


def inspect(
    disk: Path,
    sha256: str,
    host: Traces,
    work: Path,
    accelerators: Sequence[str] = ("tcg",),
    kernel: Path | None = None,
) -> Result:
    facts = gather(disk, work, accelerators, kernel)
    if findings := judge(facts, host):
        raise Failure(*findings)
    return Result(disk_sha256=sha256, guestfs=facts.guestfs, passed=tuple(CHECKS))


Check = Callable[[Facts, Traces], Iterator[str]]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _absent(what: str, *patterns: str) -> Check:
    return lambda facts, _: (f"{path} holds {what}" for path in facts.filled(*patterns))


def _cloud_init(facts: Facts, _: Traces) -> Iterator[str]:
    # Empty files count too: an empty seed hides a missing one.
    yield from (f"{path} is cloud-init state" for path in facts.files if path.startswith("/var/lib/cloud/"))


def _passwords(facts: Facts, _: Traces) -> Iterator[str]:
    if not facts.filled("/etc/shadow"):
        yield "/etc/shadow is missing"
    for path, closed in (("/etc/shadow", r"[!*]+"), ("/etc/passwd", r"[x!*]")):
        for user, secret in re.findall(r"^([^:\n]+):([^:\n]*):", facts.text(path), re.MULTILINE):
            if not re.fullmatch(closed, secret):
                yield f"{user} has {'a' if secret else 'an empty'} password in {path}"


def _host_mirrors(facts: Facts, host: Traces) -> Iterator[str]:
    for path in facts.filled("/etc/apt/*", "/etc/environment", "/etc/pip.conf", "/var/lib/apt/*"):
        if any(name in path or name in facts.text(path) for name in host.mirrors):
            yield f"{path} names the build host's mirror or proxy"


def _host_certificates(facts: Facts, host: Traces) -> Iterator[str]:
    for path in facts.filled("/etc/*", "/usr/local/*"):
        if b"BEGIN CERTIFICATE" in facts.files[path]:
            joined = "".join(facts.text(path).split())
            if any(body in joined for body in host.certificates):
                yield f"{path} holds a certificate that the build host trusts and no element adds"


def _agents(facts: Facts, _: Traces) -> Iterator[str]:
    packages = [record["Package"] for record, _ in dpkg.with_text(facts.text("/var/lib/dpkg/status"))]
    if not packages:
        yield "its list of packages is missing"
    yield from (f"{name} is one provider's agent" for name in packages if _matches(name, _AGENTS))


def _drivers(facts: Facts, _: Traces) -> Iterator[str]:
    # An uncompressed cpio: each file's name ends in a zero byte, and /modules lists those to load.
    initramfs = facts.files.get(_INITRAMFS, b"")
    for driver in _DRIVERS:
        if f"{driver}.ko\0".encode() not in initramfs or f"/{driver}.ko\n".encode() not in initramfs:
            yield f"the initramfs does not load {driver}"


def _boot_path(facts: Facts, _: Traces) -> Iterator[str]:
    if facts.table != "gpt":
        yield f"its partition table is {facts.table}"
    yield from (f"{name} is not on the EFI system partition" for name in _BOOT_FILES if name not in facts.esp)
    if f"root=UUID={facts.root_uuid} " not in facts.text("/efi/loader/entries/omnia-guest.conf"):
        yield "the boot entry does not name the root file system"


CHECKS: dict[str, Check] = {
    "machine-id": _absent("a machine id", "/etc/machine-id", "/var/lib/dbus/machine-id"),
    "host-keys": _absent("an SSH host key", "/etc/ssh/*ssh_host_*"),
    "authorized-keys": _absent("an authorized key", "*/authorized_keys*"),
    "passwords": _passwords,
    "cloud-init-state": _cloud_init,
    "build-host-mirror": _host_mirrors,
    "build-host-certificate": _host_certificates,
    "provider-agents": _agents,
    "boot-drivers": _drivers,
    "boot-path": _boot_path,
}
