"""What could not be read never passes."""

import json
import os
import socket

import pytest
from omnia_guest.core import files
from omnia_guest.rollout.drivers.site import reach
from omnia_guest.rollout.onhost import inspect
from omnia_guest.rollout.onhost.common import Refused
from omnia_guest.rollout.planning.settings import Settings


@pytest.fixture
def unreachable():
    """Settings with two OIM hosts behind a closed port."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        hosts = [{"name": name, "address": "127.0.0.1"} for name in ("oim1", "oim2")]
        oim = {"hosts": hosts, "endpoint": f"http://127.0.0.1:{port}/"}
        yield {"ssh": {"port": port, "config": os.devnull}, "oim": oim, "check_seconds": 1}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda name, script: files.write(tmp_path / name, f"#!/bin/sh\n{script}\n", mode=0o755)


def test_omnias_lock_is_not_free_where_it_cannot_be_read(unreachable, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with reach(Settings(**unreachable, omnia_locks=[f"{tmp_path}/none", f"{tmp_path}/loop/lock"])) as site:
        said = [each.message.split(":")[0] for each in site.omnia_locks()]
    assert said == [f"Omnia's upgrade lock cannot be read on {at}" for at in ("this machine", "oim1", "oim2")]


def test_status_does_not_say_none_when_no_journal_could_be_read(desk, unreachable):
    desk.write("rollout.yml", unreachable)
    assert "no OIM host gave its own" in desk.run("status").errors[0]["message"]
    assert desk.run("status --local").json["phase"] == "none"
    assert desk.run("status --without-oim oim3").code == 2


def test_preflight_names_all_that_is_missing_at_once_and_writes_nothing(desk, unreachable):
    desk.sign()
    (desk.folder / "agent_1.deb").unlink()
    compute = {"readiness": "exit 3", "power_cycle": "if"}
    desk.write(
        "rollout.yml", unreachable | {"mapping": "mapping.csv", "key": "release.pub", "compute": compute}
    )
    before = sorted(desk.folder.glob("*"))
    ran = desk.run("preflight --update update.yml")
    passed = {name for name, result in ran.json["checks"].items() if result == "passed"}
    assert ran.code and passed == {"manifest", "plan", "assignments"}
    said = " ".join(f"{each['node']} {each['message']}" for each in ran.errors)
    for words in ("agent_1.deb", "n10 SSH failed", "readiness[0]", "power_cycle", "stable endpoint"):
        assert words in said
    assert sorted(desk.folder.glob("*")) == before


@pytest.mark.parametrize(
    ("dpkg", "rpm"),
    [
        ("echo 'error: parsing file' >&2; exit 2", "exit 127"),
        ("exit 127", "echo 'error: cannot open Packages database' >&2; echo 'not installed'; exit 1"),
    ],
)
def test_a_package_is_not_absent_because_its_query_failed(programs, dpkg, rpm):
    programs("dpkg-query", dpkg)
    programs("rpm", rpm)
    with pytest.raises(Refused, match="cannot be read"):
        inspect.installed("agent")


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ({"status": "error", "extended_status": "error - running"}, "running"),
        ({"status": "done", "extended_status": "degraded done"}, "done"),
        ({"status": "not run"}, "not started"),
        ("Traceback", "unknown"),
    ],
)
def test_cloud_inits_status_is_read_from_its_json(programs, said, status):
    programs("cloud-init", f"echo '{json.dumps(said) if isinstance(said, dict) else said}'")
    assert inspect.cloud_init()["status"] == status


@pytest.mark.parametrize(
    ("running", "names"),
    [
        ({}, []),
        ({"slurmd": [["slurmd", "--systemd"]]}, ["aliased"]),
        ({"slurmstepd": [["slurmstepd: [7.batch]"]]}, ["aliased"]),
        ({"slurmd": [["slurmd", "-N", "a"], ["slurmd", "-DNb"]]}, ["a", "b"]),
    ],
)
def test_the_names_under_which_a_node_takes_jobs(programs, running, names):
    programs("scontrol", "echo aliased")
    assert inspect.slurm_names(running) == names
