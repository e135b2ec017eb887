"""A user's own checks, with the real bash and pytest. A local shell stands in for the guest."""

from types import SimpleNamespace

import pytest
from omnia_guest.core import files
from omnia_guest.qualify.checks import own
from omnia_guest.qualify.lab import site
from omnia_guest.qualify.scenarios import suites
from omnia_guest.qualify.scenarios.scenario import OwnCheck

from tests.qualify.benches import healthy

# What `timeout` does at the limit, here when the test says so.
HANG = "os.kill(os.getppid(), signal.SIGALRM); time.sleep(600)"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "ssh_command", lambda *_: ["sh", "-c", 'eval "exec ${0#sudo}"'])
    made = healthy(suites.ONE_NODE)
    made.plan.patience = lambda seconds: seconds
    made.product = SimpleNamespace(home=tmp_path, logs=tmp_path, confined=lambda argv, _: argv)
    return made


@pytest.fixture
def limit_reached(monkeypatch):
    monkeypatch.setattr(own.wait, "Deadline", lambda _: SimpleNamespace(passed=True))


def with_tests(bench, text):
    files.write(bench.product.home / "suite/test_it.py", f"import os, signal, time, pytest\n{text}")
    return own.run(bench, "mine", OwnCheck(pytest="test_it.py"), bench.product.home / "suite")


def test_a_command_passes_or_fails_with_its_output(bench, tmp_path):
    assert own.run(bench, "mine", OwnCheck(run="echo '$(fine)'"), tmp_path) == "kcp1: $(fine)"
    with pytest.raises(AssertionError, match=r"^kcp1: it exited with 124\nwhy$"):
        own.run(bench, "mine", OwnCheck(run="echo why >&2; exit 124"), tmp_path)


def test_a_guest_that_the_lab_lacks_fails_the_check(bench, tmp_path):
    with pytest.raises(AssertionError, match="no guest kcp3"):
        own.run(bench, "mine", OwnCheck(run="true", guests=["kcp1", "kcp3"]), tmp_path)


def test_the_limit_ends_a_command(bench, tmp_path):
    with pytest.raises(AssertionError, match=r"^kcp1: it did not finish in 1 s"):
        own.run(bench, "mine", OwnCheck(run="exec sleep 600", seconds=1), tmp_path)


def test_a_command_that_hangs_keeps_its_output(bench, tmp_path, limit_reached):
    with pytest.raises(AssertionError, match=r"^kcp1: it did not finish in 300 s\nstep one$"):
        own.run(bench, "mine", OwnCheck(run="echo step one; kill -ALRM $PPID; exec sleep 600"), tmp_path)


def test_only_the_end_of_a_flood_is_read(bench, tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(own, "redact", lambda text: read.append(len(text)) or text)
    assert own.run(bench, "mine", OwnCheck(run="seq 3000000"), tmp_path).endswith("\n3000000")
    assert read == [1_000_000]


def test_no_part_of_a_key_outlasts_the_cut():
    key = "-----BEGIN PRIVATE KEY-----\n" + f"{'SECRET' * 10}\n" * 25 + "-----END PRIVATE KEY-----\n"
    ran = own._ran(["cat"], 300, key * 700 + "plain\n" * 5000)
    assert "SECRET" not in ran.output and ran.output.endswith("plain\n")


def test_a_test_that_hangs_is_named_with_the_failures_before_it(bench, limit_reached):
    with pytest.raises(AssertionError, match=r"^it did not finish") as failed:
        with_tests(bench, f"def test_first(): assert 1 == 2\ndef test_stuck(): {HANG}\n")
    assert "test_it.test_first: assert 1 == 2" in str(failed.value)
    assert "test_it.py::test_stuck" in (bench.product.logs / "mine.txt").read_text()


@pytest.mark.parametrize(
    "where", ["def test_b(leave): pass", "def test_b(): pytest.exit('no', returncode=0)"]
)
def test_a_run_that_ends_early_does_not_pass(bench, where):
    fixture = "@pytest.fixture\ndef leave(): pytest.exit('no', returncode=0)\n"
    assert with_tests(bench, f"{fixture}def test_a(): pass\n") == "1 passed"
    with pytest.raises(AssertionError, match=r"exited with 2|broken off"):
        with_tests(bench, f"{fixture}def test_a(): pass\n{where}\ndef test_c(): assert False\n")
