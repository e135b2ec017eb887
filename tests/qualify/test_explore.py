"""`lab up`. The tests that boot need OMNIA_GUEST_TEST_RELEASE and OMNIA_GUEST_TEST_KEY, or `make release`."""

import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest
from omnia_guest.core import wait
from omnia_guest.qualify.lab import labs

from tests.qualify.daemons import libvirtd
from tests.support import KEY, RELEASE, run_cli

PROGRAM = Path(sysconfig.get_path("scripts"), "omnia-release")
ONE = ("--nodes", "1", "--no-configure")


def test_an_even_number_of_nodes_is_refused(blank, tmp_path):
    ran = run_cli(
        "release", "lab", "up", blank, "--key", tmp_path / "keys/release.pub", "--nodes", 2, "--json"
    )
    assert (ran.code, ran.errors[0]["field"]) == (2, "nodes")


def test_what_stops_the_owner_reaches_the_command(blank, tmp_path):
    (blank / "seed.iso").write_text("another")
    ran = run_cli("release", "lab", "up", blank, "--key", tmp_path / "keys/release.pub", "--json")
    assert ran.code == 3 and "seed.iso" in ran.errors[0]["message"]
    assert labs.existing() == []


@pytest.mark.slow
def test_an_interrupted_start_leaves_no_lab(blank, tmp_path):
    # A background job, as in CI, hands down an ignored SIGINT.
    argv = [
        "env",
        "--default-signal=INT",
        PROGRAM,
        "lab",
        "up",
        blank,
        "--key",
        tmp_path / "keys/release.pub",
        *ONE,
    ]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as command:
        assert any("Scenario up" in line for line in command.stderr)
        owner = labs.Lab("lab").ledger().owner
        command.send_signal(signal.SIGINT)
        assert command.wait(180) == 130
    assert labs.existing() == [] and not Path(f"/proc/{owner}").exists()


@pytest.mark.slow
@pytest.mark.skipif(not RELEASE.exists(), reason="needs a release")
def test_a_guest_on_an_existing_libvirt_outlives_the_command_until_down(tmp_path):
    with libvirtd(tmp_path) as (uri, host, guests):
        try:
            subprocess.run(
                [*host, PROGRAM, "lab", "up", RELEASE, "--key", KEY, "--connect", uri, *ONE], check=True
            )
            assert run_cli("release", "lab", "ssh", "--run", "hostname").out == "kcp1\n"
            assert "systemd" in run_cli("release", "lab", "console").out
            shared = Path(labs.Lab("lab").ledger().remembered["shared"])
        finally:
            ended = run_cli("release", "lab", "down")
        assert ended.code == 0 and wait.until(lambda: not guests(), timeout=120)
    assert labs.existing() == [] and not shared.exists()
