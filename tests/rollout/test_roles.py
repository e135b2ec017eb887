"""Real Ansible, with this machine as its hosts."""

import os
from pathlib import Path

import pytest
from omnia_guest.core import documents, files, wait
from omnia_guest.core.findings import Failure
from omnia_guest.rollout.drivers.ansible import Host
from omnia_guest.rollout.drivers.site import failed_checks, reach
from omnia_guest.rollout.drivers.slurm import ROLE, Slurm
from omnia_guest.rollout.planning.settings import Settings


def role(folder, name, *tasks):
    files.write(folder / name / "tasks/main.yml", documents.dump_yaml(list(tasks)))
    return reach(Settings(roles=[folder]))


def result(**values):
    return {"ansible.builtin.set_fact": {"rollout_result": values}}


def test_a_sites_role_replaces_ours_of_the_same_name(tmp_path):
    with role(tmp_path, "omnia_rollout_inspect", result(said="{{ rollout.word }}")) as site:
        played = site.inspect([Host("here", None, {"word": "{{ 7 * 7 }}"})])
    assert played.results == {"here": {"said": "{{ 7 * 7 }}"}}
    assert [each.pauses for each in failed_checks("here", played.results["here"])] == [True]


def test_a_result_that_the_runner_blanks_is_no_success_and_no_fault_of_the_host(tmp_path):
    with role(tmp_path, "large", result(text="{{ 'x' * rollout.size }}")) as site:
        hosts = [Host("small", None, {"size": 1}), Host("large", None, {"size": 800_000})]
        played = site.ansible.play("large", hosts, seconds=600)
    assert played.results == {"small": {"text": "x"}}
    assert [(each.node, each.pauses, "was lost" in each.message) for each in played.problems("")] == [
        ("large", True, True)
    ]


def test_an_error_in_a_role_is_no_fault_of_the_host(tmp_path):
    fail = {"ansible.builtin.fail": {"msg": "{{ rollout.word }}"}}
    with role(tmp_path, "fails", fail) as site:
        played = site.ansible.play("fails", [Host("a", None), Host("b", None, {"word": "no"})], seconds=600)
    assert (set(played.failures), played.unread) == ({"a", "b"}, {"a"})


def test_a_host_that_hangs_fails_alone(tmp_path):
    os.mkfifo(never := tmp_path / "never")
    hang = {"ansible.builtin.raw": f"read word <{never}", "when": "rollout.hangs"}
    with role(tmp_path, "hang", hang, result(done=True)) as site:
        hosts = [Host(name, None, {"hangs": name == "hung"}) for name in ("hung", "sound")]
        try:
            played = site.ansible.play("hang", hosts, seconds=8)
        finally:
            os.close(os.open(never, os.O_RDWR))
    assert (played.results, played.unread) == ({"sound": {"done": True}}, set())
    assert "imed out after 8 second" in played.failures["hung"] or "time frame (8)" in played.failures["hung"]


def test_a_hook_that_hangs_is_ended(tmp_path):
    asked = {"command": f'echo $$ "$@" >{tmp_path}/said; exec sleep 9000', "nodes": ["n1"], "seconds": 3}
    with reach(Settings()) as site:
        played = site.ansible.play("omnia_rollout_power_cycle", [Host("power", None, asked)], seconds=600)
    assert "did not finish in 3 s" in played.failures["power"]
    pid, node = (tmp_path / "said").read_text().split()
    assert node == "n1" and wait.until(lambda: not Path("/proc", pid).exists(), timeout=60)


@pytest.fixture
def here(monkeypatch):
    """The controller is this machine."""
    monkeypatch.setattr(
        "omnia_guest.rollout.drivers.slurm.Host", lambda name, _, asked: Host(name, None, asked)
    )


def test_a_slurm_role_that_says_too_little_is_named(tmp_path, here):
    with role(tmp_path, ROLE, result(open=[])) as site, pytest.raises(Failure, match="gave no `known`"):
        Slurm(site, "controller").look(["n1"], [])


def test_fifty_thousand_jobs_are_counted_on_the_controller_and_all_requeued(tmp_path, monkeypatch, here):
    """Stand-ins for Slurm's commands print what the real ones do: no machine here can run that many."""
    jobs = [(str(9_000_000 + n), "8000000", str(n)) for n in range(30_000)]
    jobs += [(str(n), str(n), "N/A") for n in range(7_000_000, 7_020_000)]
    lines = [
        f"{job}|someone|gpu[0001-0512]|RUNNING|1-00:00:00|1|1|{array}|{task}|\n" for job, array, task in jobs
    ]
    (tmp_path / "queue").write_text("".join(lines))
    show = "printf 'NodeName=gpu0001 Arch=x86_64\\n   State=MIXED+DRAIN\\n'"
    scripts = {
        "squeue": f"cat {tmp_path}/queue",
        "scontrol": f'if [ "$1" = requeue ]; then echo "$2" >>{tmp_path}/requeued; else {show}; fi',
    }
    for name, script in scripts.items():
        files.write(tmp_path / name, f"#!/bin/sh\n{script}\n", mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    settings = {
        "compute": {"drain_seconds": 1, "running_jobs": "requeue"},
        "slurm": {"names": {"g1": "gpu0001"}},
    }
    with reach(Settings(**settings)) as site:
        slurm = Slurm(site, "controller")
        found = slurm.look(["g1"], [])[0]
        assert (found["known"], found["job_count"], found["jobs"][1]["id"]) == (["g1"], 50_000, "8000000_1")
        assert slurm.wait(["g1"])[0].message.endswith("; and 49,950 more.")
    wanted = {job if task == "N/A" else f"{array}_{task}" for job, array, task in jobs}
    assert set((tmp_path / "requeued").read_text().replace(",", " ").split()) == wanted
