"""Whether an SU may be worked on. Nothing here changes a host."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core import process
from ...core.findings import Stage
from ...inventory import rows
from ..gateway import agent
from ..machines import compute
from ..machines.common import Problem, problems_of
from ..machines.compute import Compute, Outcome
from ..planning.plan import Member, Units, differences, make_plan
from ..update.artifacts import Keep
from ..update.manifest import Change, Manifest
from ..update.values import fold
from . import openchami, pair, reboot
from .ansible import Host, Played
from .boot import Booter
from .site import Site, failed_checks, wrong_versions
from .slurm import Slurm, describe

SERVERS = ("slurmctld", "kubelet")
SURVEYED_AT_ONCE = 500
_Facts = Mapping[str, Mapping[str, Any]]
_GET_PAST = "Mend it, or go on without it: --exclude NODE leaves it drained."


@dataclass(frozen=True)
class Gates:
    site: Site
    manifest: Manifest
    keep: Keep
    units: Units
    slurm: Slurm
    booter: Booter

    def change(self, member: Member) -> Change:
        return self.manifest.change(str(member.entry))

    def readiness(self, state: Compute, members: Sequence[Member], *, keep: bool = True) -> Outcome:
        """The gate, and again as the last check, when the nodes must be drained and idle too."""
        forward = state.heading == "target"
        changes = [self.change(member) for member in {each.entry: each for each in members}.values()]
        problems = [*self._oim(), *site_checks(self.site, str(state.unit), members)]
        problems += problems_of(self.keep.verify(changes, only_rollback=not forward, keep=keep))
        if forward:
            problems += [*self.finished_work(state), *self.disagreements(members)]
        priors, unsupported = self.booter.priors(self.booter.among(members), state.prior)
        asked = [self._asked(member, storage=forward) for member in members]
        slurm, played = self.slurm.look([member.hostname for member in members], asked)
        problems += [*unsupported, *self._nodes(members, played)]
        names = self.site.settings.slurm.names
        problems += _workloads(
            members, slurm, idle=state.step == "recheck", facts=played.results, names=names
        )
        cloud_init = {
            name: facts["cloud_init"]["status"]
            for name, facts in played.results.items()
            if facts.get("cloud_init")
        }
        return Outcome(problems, prior=priors, invalid=slurm.get("invalid", ()), cloud_init=cloud_init)

    def reliance(self, state: Compute, members: Sequence[Member], rules: compute.Rules) -> Outcome:
        """The recheck of a unit that has been changed. Its nodes may be broken; nothing else may."""
        returned = reboot.catch_up(self.site, members, state.rebooting)
        problems, rebooted = self._oim(), []
        if state.once_checked == "reboot":
            batch = set(compute.batch(state, rules))
            rebooted = [member for member in members if member.hostname in batch]
            problems += self.booter.drift(rebooted, state.heading, state.prior)
        asked = [Host(each.hostname, each.address, {"servers": SERVERS}) for each in rebooted or members]
        slurm, played = self.slurm.look([member.hostname for member in members], asked)
        coming = state.rebooting.keys() - returned.keys()  # one may be back by now, with its new key
        problems += [each for each in played.problems(_GET_PAST) if each.pauses and each.node not in coming]
        problems += _workloads(
            members, slurm, idle=True, facts=played.results, names=self.site.settings.slurm.names
        )
        return Outcome(problems, returned=returned)

    def _oim(self) -> list[Problem]:
        return [*self.site.omnia_locks(), *pair.health(self.site)]

    def survey(self, members: Sequence[Member]) -> list[Problem]:
        """Every node, before the first change. One that does not answer is a matter for its own SU's gate."""
        problems = [*self.disagreements(members), *self.booter.priors(self.booter.among(members), {})[1]]
        for start in range(0, len(members), SURVEYED_AT_ONCE):
            some = members[start : start + SURVEYED_AT_ONCE]
            found = self._nodes(some, self.site.inspect([self._asked(each, storage=False) for each in some]))
            problems += [each for each in found if each.stage is not Stage.ROLLOUT]
        return problems

    def finished_work(self, state: Compute) -> list[Problem]:
        """Whether the plan still holds, and the finished SUs are still assigned what they were given."""
        if changes := differences(self.units, make_plan(self.site.settings, self.manifest).units):
            message = f"The topology has changed since the rollout was planned ({'; '.join(changes)})."
            return [Problem(message=message, fix="Undo the change, or resume with --refresh-topology.")]
        done = [
            member for name in state.named("done") if name not in state.queue for member in self.units[name]
        ]
        return self.booter.drift(
            [each for each in done if each.hostname not in state.left_out], "target", state.prior
        )

    def disagreements(self, members: Sequence[Member]) -> list[Problem]:
        return openchami.disagreements(members, self.site.settings.openchami)

    def _asked(self, member: Member, *, storage: bool) -> Host:
        policy, update = self.site.settings.compute, self.change(member).update
        group = policy.groups.get(member.functional_group)
        mounts = [*policy.mounts, *(group.mounts if group else [])] if storage else []
        asked = {
            "packages": list(update.versions),
            "mounts": mounts,
            "cloud_init": bool(update.boot and policy.cloud_init_seconds),
        }
        return Host(member.hostname, member.address, asked | {"servers": SERVERS})

    def _nodes(self, members: Sequence[Member], played: Played) -> Iterator[Problem]:
        yield from played.problems(_GET_PAST)
        for member in members:
            if (facts := played.results.get(member.hostname)) is not None:
                yield from unfit(member.hostname, self.change(member), facts)
                yield from failed_checks(member.hostname, facts)


def site_checks(site: Site, unit: str, members: Sequence[Member]) -> Iterator[Problem]:
    env = {
        "OMNIA_ROLLOUT_UNIT": unit,
        "OMNIA_ROLLOUT_NODES": fold(each.hostname for each in members),
    } | agent()
    for index, command in enumerate(site.settings.compute.readiness):
        seconds = site.settings.check_seconds
        ran = process.run(["sh"], input=command, stage=Stage.ROLLOUT, timeout=seconds, env=env, check=False)
        if ran.returncode:
            said = (ran.stderr or ran.stdout)[-300:]
            message = f"compute.readiness[{index}] exited with {ran.returncode}: {said}"
            yield Problem(message=message.strip(), fix="Mend what it names, then resume.")


def unseen_jobs(
    members: Sequence[Member], slurm: Mapping[str, Any], facts: _Facts | None, names: Mapping[str, str]
) -> Iterator[Problem]:
    """Nodes whose jobs the drain would miss. One that did not answer has a problem of its own."""
    known = set(slurm["known"])
    for member in (each for each in members if facts is None or each.hostname in facts):
        host, ours = member.hostname, names.get(member.hostname, member.hostname)
        runs_as = facts[host].get("slurm_names") if facts else None
        fix = "Give its NodeName in `slurm.names`, and check that `slurm.host` is its cluster's controller."
        if others := [name for name in runs_as or () if name != ours]:
            message = f"It runs slurmd as {', '.join(others)}, so draining {ours} would not stop its jobs."
            fix = (
                f"Add `{host}: {others[0]}` to `slurm.names`."
                if len(runs_as or ()) == 1
                else "Update it apart."
            )
        elif host in known:
            continue
        elif runs_as or rows.parse_group(member.functional_group).role == "slurm_node":
            message = f"Slurm has no node {ours}, so its jobs cannot be seen."
        elif runs_as is None:
            message = f"Slurm has no node {ours}, and the node did not say whether it runs slurmd."
            fix = "Have the site's omnia_rollout_inspect give `slurm_names`, as ours does."
        else:
            continue
        yield Problem(message=message, fix=fix, node=host, pauses=True)


def _workloads(
    members: Sequence[Member],
    slurm: Mapping[str, Any],
    *,
    idle: bool,
    facts: _Facts | None = None,
    names: Mapping[str, str] | None = None,
) -> Iterator[Problem]:
    yield from unseen_jobs(members, slurm, facts, names or {})
    if idle and slurm["open"]:
        yield Problem(message=f"Someone has undrained {fold(slurm['open'])}.", fix="Resume to drain them.")
    if idle and slurm["jobs"]:
        jobs = describe(slurm["jobs"], slurm.get("job_count"))
        yield Problem(message=f"Work has started: {jobs}.", fix="Resume to wait for it.")


def unfit(node: str, change: Change | None, facts: Mapping[str, Any]) -> Iterator[Problem]:
    def problem(message: str, fix: str, stage: Stage = Stage.ARTIFACT) -> Problem:
        return Problem(message=message, fix=fix, node=node, stage=stage)

    if servers := facts.get("servers"):
        fix = "Give it its real functional group, or `skip: true` in the topology file."
        yield problem(
            f"It runs {' and '.join(servers)}, so it is never treated as compute.", fix, Stage.INPUT
        )
    if (found := facts.get("cloud_init")) and found["status"] == "unknown":
        fix = "Mend cloud-init. With `compute.cloud_init_seconds: 0`, only the site's checks are waited for."
        yield Problem(
            message=f"cloud-init's status cannot be read: {found['detail']}", fix=fix, node=node, pauses=True
        )
    if not change or change.update.boot:
        return
    if facts.get("diskless"):
        yield problem(
            "It is diskless: its next reboot would undo a package update.", "Give it a `boot` update."
        )
    elif wrong := wrong_versions(
        facts.get("packages", {}), change.towards("source").versions, change.update.versions
    ):
        yield problem(
            f"Unsupported path: {'; '.join(wrong)}.", "Use a manifest that starts from these versions."
        )
