"""Power-on to a first SSH login, on one VM with no route out."""

import re
import socket
import time
from pathlib import Path

from omnia_guest.core import files, process, wait
from omnia_guest.core.findings import Stage
from omnia_guest.qualify.lab import accelerator, console
from omnia_guest.qualify.scenarios import hardware
from omnia_guest.seed import nocloud

from .setting import Figures

_FIRMWARE = Path("/usr/share/OVMF")
_MAC = "52:54:00:00:00:15"
_GUEST = "10.0.2.15"  # in QEMU's own user-mode network


def measure(name: str, disk: Path, work: Path) -> Figures:
    """The last boot's journal stays in `after.txt`, as its profile."""
    journal = "sudo journalctl --boot --output short-monotonic"
    return {name: seconds_to_login(disk, work, journal)}


def seconds_to_login(disk: Path, work: Path, then: str | None = None) -> float:
    """The output of the command `then`, run after the clock has stopped, is left in `after.txt`."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    work.mkdir(exist_ok=True)
    (work / "console.log").unlink(missing_ok=True)
    _write_seed(work, port)
    overlay = [
        "qemu-img",
        "create",
        "-f",
        "qcow2",
        "-F",
        disk.suffix[1:],
        "-b",
        disk,
        work / "overlay.qcow2",
        "20G",
    ]
    process.run(overlay, stage=Stage.PROVIDER, timeout=60)
    files.write(work / "variables.fd", (_FIRMWARE / "OVMF_VARS_4M.fd").read_bytes())

    def ssh(command: str) -> process.Completed:
        options = ["-F", "/dev/null", "-oBatchMode=yes", "-oUserKnownHostsFile=known_hosts", "-i", "key"]
        argv = ["ssh", *options, "-p", str(port), "omnia@127.0.0.1", command]
        return process.run(argv, stage=Stage.REACHABILITY, timeout=600, cwd=work, check=False)

    def over() -> bool:
        said = log.read_text(errors="replace") if (log := work / "console.log").exists() else ""
        if fatal := console.scan(said, console.FATAL):
            raise RuntimeError(f"{disk.name} stopped booting, with {fatal[0]}; see {log}")
        # Knocking earlier would slow the guest, and sshd turns away a client that keeps hanging up.
        started = re.search(r"Started \S*ssh\.service", said)
        return vm.poll() is not None or bool(started and ssh("true").returncode == 0)

    argv, started = _qemu(port), time.monotonic()
    with process.spawn(argv, stage=Stage.PROVIDER, log=work / "qemu.log", cwd=work) as vm:
        if not wait.until(over, timeout=600, interval=0.2) or vm.poll() is not None:
            raise RuntimeError(f"{disk.name} let nobody in; see the logs in {work}")
        seconds = time.monotonic() - started
        if then:
            files.write(work / "after.txt", ssh(then).stdout)
    return seconds


def _write_seed(work: Path, port: int) -> None:
    for key in (work / "key", work / "host"):
        if not key.exists():
            process.run(
                ["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key], stage=Stage.PROVIDER, timeout=60
            )
    user, host = ((work / name).read_text().strip() for name in ("key.pub", "host.pub"))
    files.write(work / "known_hosts", f"[127.0.0.1]:{port} {host}\n")
    account = {"name": "omnia", "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", "lock_passwd": True}
    user_data = {
        "users": [account | {"ssh_authorized_keys": [user]}],
        "ssh_pwauth": False,
        "ssh_keys": {"ed25519_private": (work / "host").read_text(), "ed25519_public": host},
    }
    admin = {"match": {"macaddress": _MAC}, "set-name": "admin0", "addresses": [f"{_GUEST}/24"]}
    network = {"version": 2, "ethernets": {"admin0": admin}}
    files.write(work / "seed.iso", nocloud.image("benchmark", "guest", user_data, network), mode=0o600)


def _qemu(port: int) -> list[str]:
    flags = ",".join(f"+{flag.replace('sse4_', 'sse4.')}" for flag in hardware.X86_64_V2)
    return [
        *(*process.TIED, accelerator.EMULATOR, "-accel", accelerator.detect().name, "-machine", "q35"),
        *("-cpu", f"{hardware.BASE_CPU},-svm,{flags}", "-smp", "2", "-m", "2048"),
        *("-nodefaults", "-display", "none", "-vga", "std", "-serial", "file:console.log"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={_FIRMWARE}/OVMF_CODE_4M.fd"),
        *("-drive", "if=pflash,format=raw,file=variables.fd"),
        *("-drive", "if=none,id=root,file=overlay.qcow2,cache=unsafe"),
        *("-device", "virtio-blk-pci,drive=root,bootindex=1"),
        *("-drive", "if=none,id=seed,format=raw,media=cdrom,file=seed.iso", "-device", "ide-cd,drive=seed"),
        *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-{_GUEST}:22"),
        *("-device", f"virtio-net-pci,netdev=net,mac={_MAC},romfile="),
    ]
