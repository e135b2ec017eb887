"""What is asked of Slurm, against stand-ins for its commands. `hosts/` has the real ones."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from omnia_guest.rollout.drivers.fleet import Fleet
from omnia_guest.rollout.drivers.slurm import Slurm
from omnia_guest.rollout.machines import compute, compute_orders
from omnia_guest.rollout.onhost import slurm

JOB = {
    "UserName": "u",
    "NodeList": "n1",
    "State": "RUNNING",
    "TimeLeft": "1:00",
    "Requeue": "1",
    "BatchFlag": "1",
}


def test_a_task_of_an_array_is_requeued_without_the_others(monkeypatch):
    queue = [
        JOB | {"JobID": job, "ArrayJobID": array, "ArrayTaskID": task}
        for job, array, task in [("40", "40", "9"), ("41", "40", "0"), ("50", "50", "N/A")]
    ]
    asked = []

    def squeue(*argv):
        columns = argv[-1].removeprefix("--Format=").replace(":|", "").split(",")
        return "".join("".join(f"{job[name]}|" for name in columns) + "\n" for job in queue)

    def scontrol(*argv):
        asked.append(argv)
        return subprocess.CompletedProcess(argv, 0, "NodeName=n1 Arch=x86_64\n   State=MIXED+DRAIN\n", "")

    monkeypatch.setattr(slurm, "run", squeue)
    monkeypatch.setattr(slurm, "attempt", scontrol)
    slurm.work({"action": "wait", "nodes": ["n1"], "mark": "m", "seconds": 0, "requeue": True})
    assert asked[-1] == ("scontrol", "requeue", "40_9,40_0,50")


def test_a_login_scripts_filter_for_squeue_hides_no_job(monkeypatch, tmp_path):
    for name, script in {
        "scontrol": "printf 'NodeName=n1 Arch=x86_64\\n   State=MIXED+DRAIN\\n'",
        "squeue": '[ -n "$SQUEUE_USERS" ] || echo "7|u|n1|RUNNING|1:00|1|1|7|N/A|"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SQUEUE_USERS", "root")
    found = slurm.work({"action": "look", "nodes": ["n1"], "mark": "m"})
    assert [job["id"] for job in found["jobs"]] == ["7"]


@pytest.mark.parametrize(("before", "failed"), [("IDLE+DRAIN", ["n1"]), ("IDLE+DRAIN+INVALID_REG", [])])
def test_a_node_fails_if_slurm_refuses_it_only_since_the_update(monkeypatch, before, failed):
    def show(state):
        text = f"NodeName=n1 \n   State={state}\n   Partitions=p\n   Reason=Low RealMemory [slurm@now]\n"
        monkeypatch.setattr(slurm, "attempt", lambda *argv: subprocess.CompletedProcess(argv, 0, text, ""))

    def call(self, action, nodes, **more):
        return getattr(slurm.Step({"nodes": nodes, "mark": "m", **more}), action)()

    monkeypatch.setattr(Slurm, "_call", call)
    monkeypatch.setattr(slurm, "run", lambda *argv: "")
    settings = SimpleNamespace(slurm=SimpleNamespace(test_seconds=1, test_job="true", test_user="root"))
    driver = Slurm(SimpleNamespace(settings=settings), "controller")
    rules = compute.Rules({"SU1": ["n1"]})
    show(before)
    looked = compute.Outcome(invalid=call(driver, "look", ["n1"])["invalid"])
    state = compute.advance(compute_orders.start(rules).but(step="recheck"), looked, rules)

    show("IDLE+DRAIN+INVALID_REG")
    gates = SimpleNamespace(slurm=driver, units={"SU1": [SimpleNamespace(hostname="n1")]})
    problems = Fleet(gates, rules).act(state.but(step="test")).problems
    assert [each.node for each in problems if "Low RealMemory" in each.message] == failed
