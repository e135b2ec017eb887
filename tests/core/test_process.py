from pathlib import Path

import pytest
from omnia_guest.core import process, wait
from omnia_guest.core.findings import Failure, Stage


def run(script, **options):
    return process.run(["sh", "-c", script], stage=Stage.ARTIFACT, **{"timeout": 60} | options)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def test_the_callers_environment_stays_out(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hidden")
    assert run('echo "$SOME_TOKEN/$GIVEN"; cat', env={"GIVEN": "yes"}, input="in").stdout == "/yes\nin"


def test_a_failure_quotes_the_program_without_its_secrets():
    with pytest.raises(Failure) as failure:
        run("cat >&2; exit 3", input="bad token abcdef.0123456789abcdef.")
    assert "exited with 3" in str(failure.value)
    assert "bad token [redacted]" in str(failure.value)


def test_a_failure_names_its_log(tmp_path):
    with pytest.raises(Failure) as failure:
        run("expr 6 '*' 7; exit 1", log=tmp_path / "a.log")
    assert str(failure.value).endswith("\n42")
    assert failure.value.findings[0].file == str(tmp_path / "a.log")


def test_a_late_program_is_stopped():
    with pytest.raises(Failure, match="did not finish"):
        run("sleep 600", timeout=0.2)


def test_children_left_behind_are_ended():
    pid = run("sleep 600 >/dev/null 2>&1 & echo $!").stdout.strip()
    assert wait.until(lambda: is_gone(pid), timeout=30, interval=0.02)


def test_a_missing_program_is_named():
    with pytest.raises(Failure, match="Cannot run no-such-program"):
        process.run(["no-such-program"], stage=Stage.ARTIFACT, timeout=5)
