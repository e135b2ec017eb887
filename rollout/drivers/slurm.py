"""Slurm, through one call to its controller for each step of an SU."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...core import events
from ...core.findings import Failure, Finding, Stage
from ...core.wait import Deadline
from ..machines.common import Problem
from ..planning import partitions
from ..update.values import fold
from .ansible import Host, Played
from .site import Site
from .ssh import AFRESH, complaint

ROLE = "omnia_rollout_slurm"
NOTE_SECONDS = 120
# What each action's result must have. Those that hold nodes' names are translated.
_RESULTS = {
    "look": ("known", "open", "jobs"),
    "drain": ("jobs",),
    "wait": ("jobs",),
    "test": ("failed", "untested"),
    "release": ("others",),
    "rehearse": ("refused",),
}
_NAMED = ("known", "open", "invalid", "failed", "untested", "others")
_FIX = "Check slurmctld, and `slurm.host` in the settings."


class Slurm:
    def __init__(self, site: Site, host: str | None, rollout_id: str = "") -> None:
        if not host:
            fix = "Add a slurm_control_node to the mapping file, or set `slurm.host`."
            raise Failure(Finding(Stage.INPUT, "No Slurm controller is known.", fix, field="slurm.host"))
        self._site, self._host = site, host
        # A drain with this reason is ours to undo. Any other belongs to someone else.
        self._mark = f"omnia-rollout-{rollout_id}"

    def partitions(self) -> partitions.Partitions:
        ran = self._site.ssh.run(self._host, *partitions.SINFO)
        if ran.returncode:
            raise Failure(Finding(Stage.ROLLOUT, f"sinfo on {self._host} failed: {ran.stderr.strip()}", _FIX))
        return partitions.from_sinfo(ran.stdout)

    def login_problems(self) -> list[Problem]:
        """If the controller cannot be reached either, a node's silence says nothing about the node."""
        if not (ran := self._site.ssh.run(self._host, "true", options=AFRESH)).returncode:
            return []
        message = f"SSH to the Slurm controller, {self._host}, fails: {complaint(ran)}"
        return [
            Problem(message=message, fix="Check this machine's network, key and agent, and the controller.")
        ]

    def rehearse(self, nodes: Sequence[str]) -> dict[str, str]:
        """Why Slurm would refuse the test job, by partition."""
        slurm = self._site.settings.slurm
        return dict(
            self._call("rehearse", nodes, seconds=slurm.test_seconds, user=slurm.test_user)["refused"]
        )

    def look(self, nodes: Sequence[str], inspected: Sequence[Host]) -> tuple[dict[str, Any], Played]:
        """Which nodes Slurm knows (`known`), has not drained (`open`) or refuses (`invalid`); the `jobs`."""
        host = self._asked("look", nodes)
        slurm, facts = self._site.inspect_after({ROLE: [host]}, inspected, seconds=300)
        return self._read("look", slurm.only(host, _FIX)), facts

    def drain(self, nodes: Sequence[str], left_out: Sequence[str]) -> bool:
        """True if the nodes are idle already."""
        return not self._call("drain", nodes, left_out=left_out)["jobs"]

    def wait(self, nodes: Sequence[str]) -> list[Problem]:
        policy = self._site.settings.compute
        deadline, requeue = Deadline(policy.drain_seconds), policy.running_jobs == "requeue"
        while (found := self._call("wait", nodes, min(NOTE_SECONDS, deadline.left), requeue=requeue))["jobs"]:
            jobs = describe(found["jobs"], found.get("job_count"))
            if deadline.passed:
                message = f"After {policy.drain_seconds} s these jobs are still in the way: {jobs}."
                fix = "Resume when they have ended. `compute rollback` returns the SU to service instead."
                return [Problem(message=message, fix=fix)]
            events.note(f"Waiting for {jobs}")
        return []

    def test(self, nodes: Sequence[str], invalid_before: Collection[str] = ()) -> list[Problem]:
        slurm = self._site.settings.slurm
        found = self._call(
            "test", nodes, seconds=slurm.test_seconds, command=slurm.test_job, user=slurm.test_user
        )
        invalid = found.get("invalid", {})  # a site's own role may not say
        refused = {node: why for node, why in invalid.items() if node not in invalid_before}
        if untested := [node for node in found["untested"] if node not in refused]:
            events.note(f"No test job on {fold(untested)}: drained by someone else, or in no partition.")
        fix = "Read slurmd's log on the node."
        problems = [Problem(message=why, fix=fix, node=node) for node, why in found["failed"].items()]
        fix = "Compare `slurmd -C` with slurm.conf. Once the node registers, resume it with scontrol."
        return problems + [
            Problem(message=f"Slurm refuses its registration: {why}.", fix=fix, node=node)
            for node, why in refused.items()
        ]

    def release(self, nodes: Sequence[str], left_out: Sequence[str]) -> None:
        if kept := self._call("release", nodes, left_out=left_out)["others"]:
            events.note(f"Still drained, as someone else left them: {fold(kept)}")

    def _call(self, action: str, nodes: Sequence[str], seconds: float = 0, **more: Any) -> dict[str, Any]:
        host = self._asked(action, nodes, seconds=seconds, **more)
        return self._read(action, self._site.ansible.one(ROLE, host, seconds=3 * seconds + 300, fix=_FIX))

    def _asked(self, action: str, nodes: Sequence[str], **more: Any) -> Host:
        asked = {"action": action, "nodes": nodes, "mark": self._mark, **more}
        named = _renamed(asked, ("nodes", "left_out"), self._site.settings.slurm.names)
        return Host("slurm_controller", self._host, named)

    def _read(self, action: str, result: dict[str, Any]) -> dict[str, Any]:
        if missing := [key for key in _RESULTS[action] if key not in result]:
            message = f"The role {ROLE} gave no `{missing[0]}` for the action {action}."
            raise Failure(Finding(Stage.ROLLOUT, message, "Check the site's role of that name."))
        return _renamed(
            result, _NAMED, {name: host for host, name in self._site.settings.slurm.names.items()}
        )


def _renamed(values: Mapping[str, Any], keys: Sequence[str], names: Mapping[str, str]) -> dict[str, Any]:
    def rename(nodes: Any) -> Any:
        if isinstance(nodes, Mapping):
            return {names.get(node, node): value for node, value in nodes.items()}
        return [names.get(node, node) for node in nodes]

    return {key: rename(value) if key in keys else value for key, value in values.items()}


def describe(jobs: Sequence[dict[str, str]], count: int | None = None) -> str:
    """`count` is of all the jobs, where only some are listed."""
    words = ["job {id} of {user} on {nodes} ({state}, {left} left)".format(**job) for job in jobs[:50]]
    more = (count or len(jobs)) - len(words)
    return "; ".join(words) + (f"; and {more:,} more" if more else "")
