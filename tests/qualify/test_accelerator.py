"""The choice of accelerator. No host of ours has real KVM, so good hosts answer as QEMU does in emulation."""

import shutil
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
from omnia_guest.builder import candidate
from omnia_guest.core.process import Completed
from omnia_guest.qualify import doctor
from omnia_guest.qualify.lab import accelerator
from omnia_guest.qualify.lab.accelerator import Answer, Facts
from omnia_guest.qualify.scenarios.hardware import X86_64_V2

from tests.support import run_cli

PROGRAM = Path(sysconfig.get_path("scripts"), "omnia-release")
NO_SMM = accelerator.read(
    Completed(1, "", "qemu-system-x86_64: System Management Mode not supported by this hypervisor.\n")
)
BUSY = accelerator.read(
    Completed(
        1,
        "",
        "ioctl(KVM_CREATE_VM) failed: 16 Device or resource busy\n"
        "qemu-system-x86_64: -accel kvm: failed to initialize kvm: Device or resource busy\n",
    )
)


@pytest.fixture(scope="module")
def good():
    return Facts(True, accelerator.ask("tcg"), accelerator.ask("tcg", smm=True))


def without(facts, *flags):
    return replace(facts, plain=Answer(flags=facts.plain.flags - set(flags)))


@pytest.fixture
def host(monkeypatch):
    def having(facts):
        monkeypatch.setattr(accelerator, "gather", lambda: facts)
        monkeypatch.setattr(accelerator, "detect", accelerator.detect.__wrapped__)

    return having


def test_a_host_with_all_that_guests_need_gets_kvm(good, host):
    host(good)
    assert [accelerator.in_order(each) for each in ("auto", "kvm", "tcg")] == [
        ("kvm", "tcg"),
        ("kvm",),
        ("tcg",),
    ]


def test_flags_that_qemu_lists_as_off_are_not_offered(good):
    assert set(X86_64_V2) <= good.plain.flags and "vmx" not in good.plain.flags


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda good: replace(good, virtualization=False), "vmx or svm"),
        (lambda good: replace(good, with_smm=NO_SMM), "System Management Mode"),
        (lambda good: replace(good, plain=BUSY, with_smm=BUSY), "resource busy"),
        *((lambda good, flag=flag: without(good, flag), flag) for flag in X86_64_V2),
    ],
)
def test_each_lack_alone_means_emulation(good, host, spoil, said):
    host(spoil(good))
    chosen = accelerator.choose()
    assert chosen.name == "tcg" and said in chosen.reason


def test_a_flag_beyond_the_profile_counts_when_a_guest_has_it(good, host):
    host(without(good, "aes"))
    assert (accelerator.choose().name, accelerator.choose("auto", ["aes"]).name) == ("kvm", "tcg")


def test_the_doctor_gives_every_reason(good, host):
    host(replace(without(good, "sse4_2"), virtualization=False, with_smm=NO_SMM))
    told = run_cli("release", "doctor", "--json").json
    assert told["accelerator"] == "tcg"
    assert all(word in told["accelerator_reason"] for word in ("svm", "SMM", "sse4_2"))
    assert run_cli("release", "doctor", "--accelerator", "kvm").code == 9


@pytest.mark.parametrize("command", [["run"], ["run", "--grade", "production"], ["build", "--out", "new"]])
def test_a_forced_kvm_that_cannot_work_stops_before_the_build(good, host, command, monkeypatch, tmp_path):
    host(replace(good, with_smm=NO_SMM))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "judge", lambda _: [])
    monkeypatch.setattr(candidate, "build", lambda *_: pytest.fail("it began to build"))
    ran = run_cli("release", *command, "--accelerator", "kvm", "--json")
    assert (ran.code, ran.errors[0]["field"]) == (9, "accelerator")


def test_a_device_that_opens_and_is_no_kvm_is_refused_in_qemus_words(tmp_path):
    (tmp_path / "kvm").touch()
    wall = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--bind", tmp_path / "kvm", "/dev/kvm"]
    ran = subprocess.run([*wall, PROGRAM, "doctor", "--accelerator", "kvm"], capture_output=True, text=True)
    assert ran.returncode == 9 and "failed to initialize kvm" in " ".join(ran.stderr.split())


def test_a_qemu_that_does_not_start_is_found_at_once(monkeypatch):
    monkeypatch.setattr(accelerator, "EMULATOR", shutil.which("false"))
    ran = run_cli("release", "doctor", "--accelerator", "tcg", "--json")
    assert (ran.code, ran.errors[0]["field"]) == (9, "qemu")


def test_proxmox_refuses_the_flag_that_it_would_ignore(blank, tmp_path):
    key = tmp_path / "keys/release.key"
    ran = run_cli("release", "qualify", blank, "--key", key, "--provider", "proxmox", "--accelerator", "tcg")
    assert ran.code == 2 and "--accelerator" in ran.err
