"""Carry out the compute machine's steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.findings import raise_on_errors
from ..machines import compute
from ..machines.common import Problem
from ..machines.compute import Compute, Outcome, Rules
from ..planning.plan import Member
from . import reboot
from .ansible import UNREACHABLE, Host
from .gates import Gates
from .site import MEND, failed_checks, wrong_versions


@dataclass(frozen=True)
class Fleet:
    gates: Gates
    rules: Rules

    def act(self, state: Compute) -> Outcome:
        outcome = self._step(state)
        if any(UNREACHABLE in each.message or state.step == "reboot" for each in outcome.problems):
            return replace(outcome, problems=[*outcome.problems, *self.gates.slurm.login_problems()])
        return outcome

    def _step(self, state: Compute) -> Outcome:
        slurm = self.gates.slurm
        everyone = self.gates.units[state.unit] if state.unit else []
        members = [member for member in everyone if member.hostname not in state.left_out]
        nodes = [member.hostname for member in members]
        left_out = [member.hostname for member in everyone if member.hostname in state.left_out]
        match state.step:
            case "recheck" if state.once_checked:
                return self.gates.reliance(state, members, self.rules)
            case "gate" | "recheck":
                return self.gates.readiness(state, members)
            case "drain":
                return Outcome(idle=slurm.drain(nodes, left_out))
            case "wait":
                return Outcome(slurm.wait(nodes))
            case "update":
                return self._update(state, members, everyone)
            case "reboot":
                batch = set(compute.batch(state, self.rules))
                return reboot.reboot(
                    self.gates.site, [each for each in members if each.hostname in batch], state.to_reboot
                )
            case "validate":
                return Outcome(self._validate(state, members))
            case "test":
                return Outcome(slurm.test(nodes, state.invalid_before))
            case "release":
                slurm.release(nodes, left_out)
                return Outcome()
            case "finish":
                return Outcome(self.gates.finished_work(state))

    def _update(self, state: Compute, members: Sequence[Member], everyone: Sequence[Member]) -> Outcome:
        site, booter, keep = self.gates.site, self.gates.booter, self.gates.keep
        booted = booter.among(members)
        installs = {
            (each.hostname, each.address): self.gates.change(each)
            for each in members
            if not self.gates.change(each).update.boot
        }
        # A resumed run may be on another host, or much later, than the gate was.
        raise_on_errors(keep.verify(installs.values(), only_rollback=state.heading == "source"))
        # A node that was left out midway must not keep the update's assignment when its SU goes back.
        assigned = booter.among(everyone) if state.heading == "source" else booted
        assigned = [each for each in assigned if each.hostname in state.prior]
        drifted = booter.priors(assigned, state.prior)[1]
        untouchable = {each.node for each in drifted}
        problems = booter.assign(
            [each for each in assigned if each.hostname not in untouchable],
            state.heading,
            state.prior,
            str(state.unit),
        )
        problems = [each for each in (*drifted, *problems) if each.node not in state.left_out]
        problems += site.install(installs, state.heading, keep)
        # Read after the assignment, so that any other boot id proves a boot from it.
        seen = site.inspect([Host(each.hostname, each.address) for each in booted]).results
        return Outcome(
            problems,
            boot_ids={each.hostname: seen.get(each.hostname, {}).get("boot_id", "") for each in booted},
        )

    def _validate(self, state: Compute, members: Sequence[Member]) -> list[Problem]:
        site, booter, hosts = self.gates.site, self.gates.booter, []
        # An earlier version's journal has no record, and its rollback must not fail for an old error.
        before = (
            dict.fromkeys(state.prior if state.heading == "source" else (), "error") | state.cloud_init_before
        )
        late = reboot.wait_for_cloud_init(site, booter.among(members), before)
        unfinished = {each.node for each in late}
        for member in (each for each in members if each.hostname not in unfinished):
            group = site.settings.compute.groups.get(member.functional_group)
            checks = site.checks(site.settings.compute, *filter(None, [group]))
            checks["services"] += self.gates.change(member).restart
            packages = list(self.gates.change(member).update.versions)
            hosts.append(Host(member.hostname, member.address, {**checks, "packages": packages}))
        played = site.inspect(hosts)
        problems = [*late, *played.problems(MEND)]
        for member in (each for each in members if each.hostname in played.results):
            name, facts = member.hostname, played.results[member.hostname]
            payload = self.gates.change(member).towards(state.heading)
            wrong = wrong_versions(facts.get("packages", {}), payload.versions)
            if payload.boot:
                wrong += booter.running(member, state.heading, state.prior[name], facts)
            problems += failed_checks(name, facts, wrong)
        return [*problems, *booter.drift(booter.among(members), state.heading, state.prior)]
