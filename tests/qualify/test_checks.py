"""Every gate can fail: each check passes on a healthy bench, and fails once one thing is spoiled."""

import pytest
from omnia_guest.core.wait import Deadline
from omnia_guest.qualify.checks import CHECKS, boot

from tests.qualify.benches import exits, healthy


def seen(**changes):
    return lambda bench: bench.seats[-1].seen.update(changes)


def machine(**changes):
    return lambda bench: vars(bench.seats[-1].machine).update(changes)


def node(**changes):
    return lambda bench: bench.reply.body["nodes"][-1].update(changes)


def facts(**changes):
    return lambda bench: bench.reply.body["nodes"][-1]["facts"].update(changes)


SPOILED = [
    ("secure-boot", seen(secure_boot="0"), "not enforced"),
    ("secure-boot", seen(setup_mode="1"), "not enforced"),
    ("secure-boot", seen(microsoft_keys="0"), "Microsoft"),
    ("root-grown", seen(root_bytes=str(3 << 30)), "3.0 GiB"),
    ("no-failed-unit", seen(failed_units="ssh.service"), "ssh.service"),
    ("undisturbed", machine(events=["RESET"]), "RESET"),
    ("undisturbed", seen(boot_id="another"), "booted again"),
    ("console", machine(text="systemd\nKernel panic - not syncing"), "panic"),
    ("console", machine(text=""), "no boot"),
    ("validate", lambda bench: exits(bench, 4, field="machine"), "machine"),
    ("configure", lambda bench: exits(bench, 6), "exited with 6"),
    ("configure", lambda bench: bench.reply.body.update(checks=[]), "no readiness check"),
    ("configure", node(application="not-ready"), "not-ready"),
    ("hardware-as-declared", facts(disk_controller="sata"), "disk_controller"),
    ("hardware-as-declared", facts(secure_boot=None), "secure_boot"),
    ("hardware-as-declared", facts(cpu_flags=[]), "popcnt"),
    ("hardware-as-declared", facts(memory_mib=4000), "memory_mib"),
    ("hardware-as-declared", node(facts=None), "no facts"),
]


@pytest.mark.parametrize(("check", "spoil", "words"), SPOILED)
def test_a_check_fails_when_it_should(check, spoil, words):
    assert CHECKS[check](healthy(2))
    bench = healthy(2)
    spoil(bench)
    with pytest.raises(AssertionError, match=words):
        CHECKS[check](bench)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (machine(), "did not answer in 0 s"),
        (machine(on=False), "powered off"),
        (machine(text="(initramfs) "), "emergency"),
    ],
)
def test_waiting_for_a_boot_ends(spoil, words):
    bench = healthy()
    spoil(bench)
    with pytest.raises(AssertionError, match=words):
        boot.watch(bench.seats[0], Deadline(0), "answer", lambda: False)
