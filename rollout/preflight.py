"""Try all that a rollout will need at a site, with no change, and report all that is missing at once."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core import events, process
from ..core.findings import Failure, Finding, Severity, Stage, errors
from ..evidence.signing.trust import load_trust
from ..inventory.places import capped
from .drivers import gates, host_keys, openchami, pair, standby
from .drivers.ansible import Host
from .drivers.boot import Booter
from .drivers.site import MEND, Site, failed_checks, reach
from .drivers.slurm import Slurm
from .drivers.ssh import complaint
from .gateway import Gateway, patiently
from .machines import oim
from .machines.common import Problem
from .planning.plan import Member, Plan, irreversibility, make_plan
from .planning.settings import Settings
from .session import KEPT
from .state.store import Store
from .update import signing
from .update.artifacts import Keep, Origin
from .update.signing import Update

Found = Iterable[Finding | Problem]
# Only a change would show these.
NOT_TRIED = "writes to OpenCHAMI, reboots, compute.power_cycle, installations, the switch, a migration"
_KEEPS_JOURNAL = """\
for tool in bash flock tar; do command -v $tool >/dev/null || { echo "it has no $tool" >&2; exit 1; }; done
at=$1; until [ -e "$at" ]; do at=$(dirname "$at"); done
[ -d "$at" ] && [ -w "$at" ] || { echo "$at cannot be written" >&2; exit 1; }"""


@dataclass
class Preflight:
    site: Site
    path: Path | None
    results: dict[str, str] = field(default_factory=dict)  # passed, warned, failed or not tried
    findings: list[Finding] = field(default_factory=list)
    update: Update | None = None
    plan: Plan | None = None

    def attempt(self, name: str, check: Callable[[], Found], possible: object = True) -> None:
        if not possible:
            self.results[name] = "not tried"
            return
        found: list[Finding] = []
        try:
            with events.step(name.capitalize()):
                for each in check():
                    found.append(each.finding() if isinstance(each, Problem) else each)
        except Failure as failure:
            found += failure.findings
        self.results[name] = "failed" if errors(found) else "warned" if found else "passed"
        self.findings += [each for each in capped(found) if each not in self.findings]

    def access(self) -> None:
        settings = self.site.settings
        self.attempt("manifest", self._manifest, self.path)
        manifest = self.update and self.update.manifest
        self.attempt("plan", self._plan, manifest.groups or manifest.nodes if manifest else settings.mapping)
        self.attempt("logins", self._logins)
        self.attempt("tokens", self._tokens, settings.openchami)
        self.attempt("inventory", self._inventory, settings.openchami and self._members)

    def rest(self) -> None:
        settings, manifest = self.site.settings, self.update and self.update.manifest
        self.attempt("journal", self._journal)
        self.attempt("artifacts", self._artifacts, manifest)
        self.attempt("omnia's lock", self.site.omnia_locks)
        self.attempt("oim", self._oim, settings.oim or (manifest and manifest.oim))
        self.attempt("resume from the peer", self._peers, settings.oim)
        self.attempt("assignments", self._assignments, manifest and self._members)
        self.attempt("nodes and slurm", self._nodes, self._members)
        self.attempt("test job", self._test_job, self._members)
        self.attempt("site's commands", self._commands, self._members)

    @property
    def _members(self) -> list[Member]:
        return [member for unit in self.plan.units.values() for member in unit] if self.plan else []

    @property
    def _slurm(self) -> Slurm:
        return Slurm(self.site, self.plan.slurm_host if self.plan else None)

    @property
    def _keep(self) -> Keep:
        assert self.path and self.update
        settings = self.site.settings
        return Keep(
            settings.state / KEPT, Origin(self.path.parent, settings.artifact_ca), self.update.digests
        )

    def _manifest(self) -> Found:
        assert self.path
        trust = load_trust(key=self.site.settings.key, trust=self.site.settings.trust)
        self.update = signing.open_signed(self.path, trust)
        return [each.finding(Severity.WARNING) for each in irreversibility(self.update.manifest)]

    def _plan(self) -> Found:
        self.plan = make_plan(self.site.settings, self.update.manifest if self.update else None)
        return [*self.plan.warnings, *(each.finding(Severity.WARNING) for each in self.plan.consents)]

    def _logins(self) -> Found:
        settings = self.site.settings
        hosts = {host.name: host.address for host in settings.oim.hosts} if settings.oim else {}
        hosts |= {self.plan.slurm_host: self.plan.slurm_host} if self.plan and self.plan.slurm_host else {}
        with suppress(Failure):  # the journal has a check of its own
            found = Store(settings.state, self.site.replicas()).read()
            if found and found.rollout.compute and not found.rollout.accepted:
                host_keys.pin_accepted(self.site, found.rollout.members, found.rollout.compute.host_keys)
        if some := self._members[:5]:  # one that is dead says nothing of this machine
            node = next(
                (each for each in some if not self.site.ssh.run(each.address, "true").returncode), some[0]
            )
            hosts[node.hostname] = node.address
        for name, address in hosts.items():
            if (ran := self.site.ssh.run(address, "true")).returncode:
                fix = "Check `ssh` in the settings, known_hosts, and sudo on that host."
                yield Problem(message=f"SSH to {name} failed: {complaint(ran)}", fix=fix, node=name)

    def _tokens(self) -> Found:
        for each in self.site.settings.openchami:
            if each.token_command:
                with openchami.understood(each):
                    patiently(Gateway(each.ca, each.token_file, each.token_command).renew, each.retry_seconds)
            elif each.token_file:
                message = f"Nothing renews the token for {each.url.host}: a rollout pauses when it expires."
                yield Finding(Stage.INPUT, message, "Set openchami.token_command.", Severity.WARNING)

    def _inventory(self) -> Found:
        return openchami.disagreements(self._members, self.site.settings.openchami)

    def _journal(self) -> Found:
        settings = self.site.settings
        near = next(each for each in (settings.state, *settings.state.parents) if os.path.lexists(each))
        if not (near.is_dir() and os.access(near, os.W_OK)):
            yield Problem(message=f"{near} cannot be written.", fix="Choose another `state`.")
        for host in settings.oim.hosts if settings.oim else ():
            assert settings.oim
            ran = self.site.ssh.run(
                host.address, "sh", "-c", _KEEPS_JOURNAL, "sh", settings.oim.journal_folder
            )
            if ran.returncode:
                message = f"It cannot keep the journal: {complaint(ran)}"
                yield Problem(message=message, fix="Mend that, or set oim.journal_folder.", node=host.name)
        before = (found := Store(settings.state, self.site.replicas()).read()) and found.rollout
        if (
            before
            and not before.accepted
            and not (self.update and self.update.sha256 == before.manifest_sha256)
        ):
            fix = "Finish it or roll it back, then run `omnia-rollout accept`."
            severity = Severity.ERROR if self.update else Severity.WARNING
            yield Finding(Stage.ROLLOUT, f"The rollout of {before.name} is still open.", fix, severity)

    def _artifacts(self) -> Found:
        assert self.update
        return self._keep.verify([change for _, change in self.update.manifest.changes()], keep=False)

    def _oim(self) -> Found:
        yield from pair.health(self.site)
        if self.update and (manifest := self.update.manifest).oim:
            driver = replace(pair.Pair.of(self.site, manifest, self._keep), keeping=False)
            seen = replace(driver.act(oim.Oim()), gate=())  # the lock and the artifacts have their own checks
            yield from (
                each for stop in oim.advance(oim.Oim(), seen, manifest).stops for each in stop.problems
            )

    def _peers(self) -> Found:
        """An error only where this machine is itself an OIM host."""
        own, path = self.site.own_host, self.path if self.update else None
        for host in standby.peers(self.site):
            found = standby.rehearse(self.site, host, path)
            yield from found if own else (each.as_warning() for each in found)

    def _assignments(self) -> Found:
        assert self.update
        booter = Booter(self.site, self.update.manifest)
        return booter.priors(booter.among(self._members), {})[1]

    def _nodes(self) -> Found:
        members, size = self._members, gates.SURVEYED_AT_ONCE
        parts = [members[start : start + size] for start in range(0, len(members), size)]
        facts: dict[str, dict[str, Any]] = {}
        for some in parts:
            yield from self._some_nodes(some, facts)
        for some in parts:
            slurm = self._slurm.look([member.hostname for member in some], [])[0]
            yield from gates.unseen_jobs(some, slurm, facts, self.site.settings.slurm.names)

    def _some_nodes(self, members: Sequence[Member], seen: dict[str, dict[str, Any]]) -> Iterator[Problem]:
        """With every check of the validation: one that fails today would fail the rollback too."""
        compute, manifest, hosts = self.site.settings.compute, self.update and self.update.manifest, []
        changes = {each.hostname: manifest.change(str(each.entry)) for each in members} if manifest else {}
        for member in members:
            asked = self.site.checks(compute, *filter(None, [compute.groups.get(member.functional_group)]))
            packages = list(change.update.versions) if (change := changes.get(member.hostname)) else []
            asked |= {"seconds": 0, "servers": gates.SERVERS, "packages": packages}
            asked["cloud_init"] = bool(change and change.update.boot and compute.cloud_init_seconds)
            hosts.append(Host(member.hostname, member.address, asked))
        played = self.site.inspect(hosts)
        yield from played.problems(MEND)
        for name, facts in played.results.items():
            yield from failed_checks(name, facts)
            yield from gates.unfit(name, changes.get(name), facts)
        seen |= played.results

    def _test_job(self) -> Found:
        """A warning, as Slurm's answer depends on which nodes are up today."""
        assert self.plan
        shapes = {
            tuple(sorted(each.functional_group for each in unit)): name
            for name, unit in self.plan.units.items()
        }
        for name in shapes.values():
            for partition, why in self._slurm.rehearse(
                [each.hostname for each in self.plan.units[name]]
            ).items():
                message = f"Slurm would not take the test job of {name} in {partition} today: {why}"
                fix = "Check the partition's limits, and the account of slurm.test_user."
                yield Finding(Stage.ROLLOUT, message, fix, Severity.WARNING, field="slurm.test_job")

    def _commands(self) -> Found:
        assert self.plan
        yield from gates.site_checks(self.site, *next(iter(self.plan.units.items())))
        hook = self.site.settings.compute.power_cycle or ""
        if (
            ran := process.run(["sh", "-n"], input=hook, stage=Stage.ROLLOUT, timeout=60, check=False)
        ).returncode:
            yield Problem(
                message=f"compute.power_cycle is no shell command: {complaint(ran)}", fix="Correct it."
            )


def preflight(settings: Settings, update: Path | None, *, quick: bool = False) -> Preflight:
    with reach(settings) as site:
        tried = Preflight(site, update)
        tried.access()
        if not quick:
            tried.rest()
    return tried
