"""What is asked of Slurm, against stand-ins for its commands. `hosts/` has the real ones."""

import subprocess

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
