"""Real labs on a host that fails: each exits 9, names the host, and signs no record."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from omnia_guest.builder.image import inspection
from omnia_guest.core import events, wait
from omnia_guest.core.findings import Failure, Stage
from omnia_guest.core.process import namespaces
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.qualify.lab import accelerator, labs
from omnia_guest.qualify.scenarios.hardware import Hardware

from tests.qualify.real import QUICK, alive, processes_in

UEFI = QUICK.model_copy(update={"guests": [Hardware(memory_mib=256)]})
# SeaBIOS finds a boot sector that halts, so the check waits until the test acts.
HALT = b"\xfa\xf4".ljust(510, b"\0") + b"\x55\xaa"
# This one asks ACPI to switch the machine off.
POWER_OFF = b"\xba\x04\x06\xb8\x00\x20\xef\xf4".ljust(510, b"\0") + b"\x55\xaa"
# This one writes 32 KiB of itself to each following MiB of the disk, for ever.
WRITER = bytes.fromhex(
    "31c08ed8be187cb80043b280cd138306217c08ebef000000" + "10004000007c00000008000000000000"
)
# This one sends the text that follows it to the serial port.
PRINTER = bytes.fromhex("31c08ed8be147cbaf803ac84c07403eeebf8faf4")
OOPS = """
Oops: {kind}: 0000 [#1] PREEMPT SMP NOPTI
RIP: 0010:kfree+0xa0/0x350
Code: 48 89 5c 24 10 {before} <90> 4d 8b 44
Kernel panic - not syncing: Fatal exception in interrupt
"""
LAB = """
import sys
from omnia_guest.cli.release.main import main
from omnia_guest.qualify import accelerator, capacity, scenario, suites
accelerator.detect = lambda: accelerator.Accelerator({detected!r}, "said by the test")
capacity.DISK_MIB_A_GUEST = 0
suites.suites = lambda: {{"smoke": [scenario.Scenario.model_validate_json({scenario!r})]}}
sys.exit(main())
"""


@contextmanager
def qualifying(candidate, *flags, within=(), scenario=QUICK, detected="tcg"):
    code = LAB.format(detected=detected, scenario=scenario.model_dump_json())
    key = candidate.parent / "keys/release.key"
    argv = [*within, sys.executable, "-c", code, "qualify", candidate, "--key", key, "--json", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as command:
        try:
            yield command
        finally:
            command.kill()


def hosts_fault(command, candidate):
    out, err = command.communicate(timeout=900)
    (finding,) = json.loads(out)["findings"]
    assert (command.returncode, finding["stage"]) == (9, "provider"), out + err
    assert f"host {platform.node()}" in finding["message"] and finding["owner"] != "release-engineer"
    assert not (candidate / "records").exists()
    return finding["message"]


def mounted(script, *words):
    """Words that run a command on a host that `script` has changed for it alone."""
    unshare = [*namespaces.as_root(), "unshare", "--mount"]
    return [*unshare, "sh", "-ec", f'{script}; shift {len(words)}; exec "$@"', "sh", *words]


def running(command, words):
    """The one lab's last process with these in its command line, once the guest runs its boot sector."""

    def find():
        assert command.poll() is None, command.communicate()
        for lab in labs.existing():
            if any(b"Booting from" in log.read_bytes() for log in lab.folder.glob("vms/*/*/console.log")):
                inside = processes_in(Path(f"/proc/{lab.first_process()}/ns/pid").readlink())
                return max(int(path.name) for path in inside if words in alive(path))
        return None

    return wait.until(find, timeout=600, interval=0.2)


def test_a_qemu_that_will_not_start(blank):
    broken = mounted("mount --bind /usr/bin/false /usr/bin/qemu-system-x86_64")
    with qualifying(blank, within=broken) as command:
        assert "QEMU did not start" in hosts_fault(command, blank)


def test_missing_firmware(blank):
    with qualifying(blank, scenario=UEFI, within=mounted("mount -t tmpfs none /usr/share/OVMF")) as command:
        assert re.search("firmware|OVMF", hosts_fault(command, blank))


def test_a_refused_namespace(blank):
    # The limit is that of the test's own user namespace.
    refuse = 'echo 0 >/proc/sys/user/max_net_namespaces; exec "$@"'
    with qualifying(blank, within=["unshare", "--map-root-user", "sh", "-ec", refuse, "sh"]) as command:
        assert "namespace" in hosts_fault(command, blank)


def test_a_disk_that_fills_while_the_guest_runs(booting, tmp_path):
    candidate = booting(WRITER.ljust(510, b"\0") + b"\x55\xaa")
    small = mounted('mkdir -p "$1"; mount -t tmpfs -o size=24m small "$1"', labs.home())
    with qualifying(candidate, within=small) as command:
        assert "is full" in hosts_fault(command, candidate)


@pytest.mark.parametrize(
    ("victim", "number", "said"),
    [
        (b"guest=omnia", signal.SIGKILL, "QEMU was killed"),  # the kernel, for memory
        (b"guest=omnia", signal.SIGTERM, "QEMU was killed"),  # earlyoom
        (b"--junitxml", signal.SIGKILL, "the lab ended"),
    ],
)
def test_a_process_killed_for_memory(booting, victim, number, said):
    candidate = booting(HALT)
    with qualifying(candidate) as command:
        os.kill(running(command, victim), number)
        assert said in hosts_fault(command, candidate)


def test_a_guest_that_switches_itself_off_is_still_the_disks_fault(booting, signer):
    candidate = booting(POWER_OFF)
    with qualifying(candidate) as command:
        assert command.wait(900) == 3
    assert verify.verify_candidate(candidate, Trust.of_key(signer.public)).records[0].verdict == "failed"


@pytest.mark.parametrize(
    ("kind", "before", "vcpus", "stale"),
    [("int3", "66", 2, True), ("int3", "cc", 2, False), ("int3", "66", 1, False), ("0002", "66", 2, False)],
)
def test_only_the_emulators_own_race_gets_a_second_boot(booting, kind, before, vcpus, stale):
    """The race cannot be brought about at will, so the guest prints what a kernel printed after it."""
    said = subprocess.run([accelerator.EMULATOR, "--version"], capture_output=True, text=True, check=True)
    racy = stale and tuple(map(int, re.findall(r"\d+", said.stdout)[:2])) < (8, 1)
    sector = PRINTER + OOPS.format(kind=kind, before=before).encode()
    candidate = booting(sector.ljust(510, b"\0") + b"\x55\xaa")
    guests = [QUICK.guests[0].model_copy(update={"vcpus": vcpus})]
    with qualifying(candidate, scenario=QUICK.model_copy(update={"guests": guests})) as command:
        out, err = command.communicate(timeout=900)
    assert (command.returncode, " ".join(err.split()).count("starts again")) == ((9, 1) if racy else (3, 0))
    assert ("already taken out" if racy else "a kernel panic") in json.loads(out)["findings"][0]["message"]
    assert (candidate / "records").exists() != racy


def false_kvm(tmp_path):
    (tmp_path / "kvm").touch()
    words = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--bind", tmp_path / "kvm", "/dev/kvm"]
    return [*words, "--dev-bind", "/dev/net/tun", "/dev/net/tun"]


def test_auto_says_that_kvm_failed_and_goes_on_in_emulation(blank, tmp_path):
    with qualifying(blank, detected="kvm", within=false_kvm(tmp_path)) as command:
        out, err = command.communicate(timeout=900)
    assert "goes on in emulation" in " ".join(err.split())
    record = json.loads(out)["record"]
    assert record["accelerator"] == "tcg" and "nothing to boot" in record["checks"][0]["detail"]


def test_a_forced_kvm_never_falls_back(blank, tmp_path):
    with qualifying(blank, "--accelerator", "kvm", detected="kvm", within=false_kvm(tmp_path)) as command:
        assert "libvirt did not start the VM" in hosts_fault(command, blank)


def test_guestfs_tries_each_accelerator_and_then_blames_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIA_GUEST_CACHE", str(tmp_path))
    seen = []
    with events.listening(seen.append), pytest.raises(Failure, match="fault of the host") as stopped:
        inspection.gather(tmp_path / "no disk for QEMU to open", tmp_path, ("kvm", "tcg"))
    assert stopped.value.findings[0].stage is Stage.PROVIDER
    assert ["goes on in emulation" in each.message for each in seen] == [True]
