"""One step of an SU, on Slurm's controller. Each Slurm command takes all the SU's nodes at once.

Whose drain a node has is told by its reason, read afresh each time. So one that someone else set, before
the rollout or during it, is never undone.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .common import Refused, alone, attempt, complaint, run, tries

JOB_FIELDS = {"id": "JobID", "user": "UserName", "nodes": "NodeList", "state": "State", "left": "TimeLeft"}
JOB_FIELDS |= {"requeue": "Requeue", "batch": "BatchFlag", "array": "ArrayJobID", "task": "ArrayTaskID"}
# Ansible's runner blanks a result of over 700,000 characters.
LISTED = 50
REQUEUED_AT_ONCE = 2000
# Only our own line goes to standard output, whatever the site's command prints.
TEST = 'sh -c "$1" >&2 && echo "passed $SLURMD_NODENAME"'


@dataclass
class Node:
    flags: set[str]
    reason: str
    partitions: list[str]


def read(names: Iterable[str]) -> dict[str, Node]:
    """Those of the nodes that Slurm knows."""
    listed = ",".join(names)
    ran = attempt("scontrol", "--all", "show", "node", listed) if listed else attempt("scontrol", "ping")
    if ran.returncode and not re.search(r"^Node \S+ not found", ran.stdout + ran.stderr, re.MULTILINE):
        raise Refused(f"scontrol {complaint(ran)}")

    def field(pattern: str, text: str) -> str:
        return next(iter(re.findall(rf"^ +{pattern}", text, re.MULTILINE)), "")

    return {
        text.split()[0]: Node(
            set(field(r"State=(\S+)", text).split("+")),
            re.sub(r" \[[^\[]*\]$", "", field(r"Reason=(.*)", text)),
            [name for name in field(r"Partitions=(\S+)", text).split(",") if name],
        )
        for text in re.split(r"^NodeName=", ran.stdout, flags=re.MULTILINE)[1:]
    }


def invalid(nodes: dict[str, Node]) -> dict[str, str]:
    """Why Slurm refuses a node's registration. It writes that over any drain's reason, ours too."""
    return {name: node.reason for name, node in nodes.items() if "INVALID_REG" in node.flags}


def jobs(names: Iterable[str]) -> list[dict[str, str]]:
    if not (listed := ",".join(names)):
        return []
    columns = ",".join(f"{name}:|" for name in JOB_FIELDS.values())
    lines = run("squeue", "--all", "--noheader", f"--nodelist={listed}", f"--Format={columns}").splitlines()
    found = [{key: cell.strip() for key, cell in zip(JOB_FIELDS, line.split("|"))} for line in lines]  # noqa: B905
    for job in found:
        # One task has its array's own id, and by that id scontrol requeues every task, on any node.
        if job["task"].isdigit():
            job["id"] = f"{job['array']}_{job['task']}"
    return [job for job in found if job["state"] != "PENDING"]


def brief(found: list[dict[str, str]]) -> dict[str, Any]:
    return {
        "jobs": [{key: cell[:200] for key, cell in job.items()} for job in found[:LISTED]],
        "job_count": len(found),
    }


def update(names: list[str], *settings: str) -> None:
    if names:
        run("scontrol", "update", f"NodeName={','.join(names)}", *settings)


class Step:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.names, self.mark = request, request["nodes"], request["mark"]

    def look(self) -> dict[str, Any]:
        nodes = read(self.names)
        opened = [name for name, node in nodes.items() if "DRAIN" not in node.flags]
        return {"known": list(nodes), "open": opened, "invalid": invalid(nodes), **brief(jobs(nodes))}

    def wait(self) -> dict[str, Any]:
        nodes = read(self.names)
        for _ in tries(self.request["seconds"], interval=2):
            if not (found := jobs(nodes)):
                break
            # Any other job would be lost, not requeued, so it is waited for.
            movable = [
                job["id"]
                for job in found
                if (job["state"], job["requeue"], job["batch"]) == ("RUNNING", "1", "1")
            ]
            for start in range(0, len(movable) if self.request["requeue"] else 0, REQUEUED_AT_ONCE):
                some = ",".join(movable[start : start + REQUEUED_AT_ONCE])
                attempt("scontrol", "requeue", some)  # one may have ended meanwhile
        return brief(found)

    def rehearse(self) -> dict[str, Any]:
        """Whether Slurm would take the test job. Nothing is submitted."""
        run("runuser", "-u", self.request["user"], "--", "srun", "--version")
        sizes = Counter(node.partitions[0] for node in read(self.names).values() if node.partitions)
        refused = {}
        for partition, size in sizes.items():
            shape = [
                f"--partition={partition}",
                f"--nodes={size}",
                f"--time={self.request['seconds'] // 60 + 1}",
            ]
            srun = ["srun", "--test-only", "--chdir=/", *shape, "true"]
            if (ran := attempt("runuser", "-u", self.request["user"], "--", *srun)).returncode:
                refused[partition] = f"srun {complaint(ran)}"
        return {"refused": refused}

    def drain(self) -> dict[str, Any]:
        self._close(self.names, "updating")
        self._close(self.request["left_out"], "left out")
        self._end_reservation()
        return brief(jobs(read(self.names)))

    def test(self) -> dict[str, Any]:
        """Slurm runs nothing on a drained node, so a reservation keeps other work off while the test runs."""
        nodes = read(self.names)
        ours = {name: node for name, node in nodes.items() if self._is_ours(node) and node.partitions}
        failed: dict[str, str] = {}
        if ours:
            reserve = [
                f"ReservationName={self.mark}",
                f"Nodes={','.join(ours)}",
                f"Users={self.request['user']}",
            ]
            run(
                "scontrol",
                "create",
                "reservation",
                *reserve,
                "StartTime=now",
                "Duration=UNLIMITED",
                "Flags=MAINT,IGNORE_JOBS",
            )
            try:
                failed = self._run_test(ours)
            finally:
                self._close(list(ours), "updating")
                self._end_reservation()
        others = {name: node for name, node in nodes.items() if name not in ours}
        failed = {name: why if at < LISTED else why[:40] for at, (name, why) in enumerate(failed.items())}
        return {"failed": failed, "untested": list(others), "invalid": invalid(others)}

    def release(self) -> dict[str, Any]:
        self._close(self.request["left_out"], "left out")
        self._open({name: node for name, node in read(self.names).items() if self._is_ours(node)})
        nodes = read(self.names)
        if stuck := [name for name, node in nodes.items() if self._is_ours(node)]:
            raise Refused(f"Slurm did not take back {','.join(stuck)}.")
        return {"others": [name for name, node in nodes.items() if "DRAIN" in node.flags]}

    def _is_ours(self, node: Node) -> bool:
        return "DRAIN" in node.flags and node.reason.startswith(f"{self.mark}:")

    def _close(self, names: list[str], why: str) -> None:
        by_reason: dict[str, list[str]] = {}
        reason = f"{self.mark}: {why}"
        for name, node in read(names).items() if names else ():
            if self._is_ours(node) and node.reason != reason:
                by_reason.setdefault(reason, []).append(name)
            elif "DRAIN" not in node.flags:
                # A node that someone set down could come back at its reboot. Drain it, under their reason.
                theirs = node.flags & {"DOWN", "FAIL"} and node.reason != "Not responding" and node.reason
                by_reason.setdefault(theirs or reason, []).append(name)
        for text, those in by_reason.items():
            update(those, "State=DRAIN", f"Reason={text}")

    def _open(self, nodes: dict[str, Node]) -> None:
        # A reboot can leave a node down, and UNDRAIN does not bring it back up.
        for state, down in (("RESUME", True), ("UNDRAIN", False)):
            if names := [name for name, node in nodes.items() if ("DOWN" in node.flags) == down]:
                attempt(
                    "scontrol", "update", f"NodeName={','.join(names)}", f"State={state}"
                )  # callers look again

    def _run_test(self, ours: dict[str, Node]) -> dict[str, str]:
        seconds, unfit = self.request["seconds"], {"DOWN", "DRAIN", "NOT_RESPONDING", "INVALID_REG"}
        for _ in tries(seconds, interval=0.5):
            # Again each time: a slurmd that registers late, after a reboot, is set down once more.
            nodes = read(ours)
            self._open({name: node for name, node in nodes.items() if self._may_open(node)})
            nodes = read(ours)
            failed = {
                name: f"Slurm has it as {'+'.join(sorted(node.flags))}: {node.reason or 'no reason given'}."
                for name, node in nodes.items()
                if node.flags & unfit
            }
            if not failed:
                break
        by_partition: dict[str, list[str]] = {}
        for name in (name for name in ours if name not in failed):
            by_partition.setdefault(ours[name].partitions[0], []).append(name)
        for partition, names in by_partition.items():
            place = [
                f"--reservation={self.mark}",
                f"--partition={partition}",
                f"--nodelist={','.join(names)}",
            ]
            shape = [
                f"--nodes={len(names)}",
                "--ntasks-per-node=1",
                "--kill-on-bad-exit=0",
                "--wait=0",
                "--chdir=/",
            ]
            limits = [f"--immediate={seconds}", f"--time={seconds // 60 + 1}", f"--job-name={self.mark}"]
            srun = ["srun", *place, *shape, *limits, "sh", "-c", TEST, "sh", self.request["command"]]
            ran = attempt("runuser", "-u", self.request["user"], "--", *srun, seconds=seconds + 10)
            if re.search(r"^(runuser:|srun: error: Unable to allocate resources)", ran.stderr, re.MULTILINE):
                raise Refused(f"The test job was not started: srun {complaint(ran)}")
            passed = set(re.findall(r"^passed (\S+)$", ran.stdout, re.MULTILINE))
            failed |= {
                name: f"The test job failed: srun {complaint(ran)}" for name in names if name not in passed
            }
        return failed

    def _may_open(self, node: Node) -> bool:
        return self._is_ours(node) or (
            "DRAIN" not in node.flags and node.reason == "Node unexpectedly rebooted"
        )

    def _end_reservation(self) -> None:
        for _ in tries(120, interval=0.5):
            if f"ReservationName={self.mark} " not in run("scontrol", "--oneliner", "show", "reservation"):
                return
            if not (ran := attempt("scontrol", "delete", f"ReservationName={self.mark}")).returncode:
                return
            attempt("scancel", f"--reservation={self.mark}", f"--name={self.mark}")  # our own test job
        raise Refused(f"The reservation {self.mark} cannot be deleted: scontrol {complaint(ran)}")


def work(request: dict[str, Any]) -> dict[str, Any]:
    # A login script may set SQUEUE_USERS or the like, and a node with a hidden job would pass for idle.
    for name in [name for name in os.environ if name.startswith("SQUEUE_")]:
        del os.environ[name]
    step = Step(request)
    if looking := {"look": step.look, "wait": step.wait, "rehearse": step.rehearse}.get(request["action"]):
        return looking()
    with alone():
        return {"drain": step.drain, "test": step.test, "release": step.release}[request["action"]]()
