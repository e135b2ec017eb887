"""Carry out the OIM machine's steps, through the HA contract that docs/rollout.md describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.findings import Stage, raise_on_errors
from ...core.secrets import redact
from ..machines.common import Problem, problems_of, refusal
from ..machines.oim import Oim, Outcome, Role, Seen
from ..planning.settings import Ha
from ..planning.settings import Oim as OimSettings
from ..update.artifacts import Keep
from ..update.manifest import Change, Manifest
from .ansible import GRACE, Host
from .site import MEND, OIM_FIX, Site, failed_checks, wrong_versions

# Omnia 2.3 and later keep the version in the first file, earlier ones in the second.
OMNIA_VERSION = (
    "cat /etc/omnia/omnia.env /opt/omnia/.data/oim_metadata.yml 2>/dev/null"
    r""" | sed -nE 's/^(export +)?(OMNIA_VERSION=|omnia_version: *)["'\'']?([^"'\'' ]+).*/\3/p' | head -n 1"""
)
_HA_FIX = "Read the HA software's status and logs on both hosts."


@dataclass(frozen=True)
class Pair:
    site: Site
    oim: OimSettings
    manifest: Manifest
    change: Change
    keep: Keep
    keeping: bool = True  # a dry run copies no artifact

    @classmethod
    def of(cls, site: Site, manifest: Manifest, keep: Keep) -> "Pair":
        if not manifest.oim:
            raise refusal("The manifest has no update for the OIM.", "Add `oim` to it.", Stage.ARTIFACT)
        return cls(site, require_pair(site.settings.oim), manifest, manifest.oim, keep)

    def act(self, state: Oim) -> Outcome:
        host = str(state.host)
        match state.step:
            case "confirm":
                seen = self._observe(state)
                artifacts = self.keep.verify(
                    [self.change], only_rollback=state.goal == "source", keep=self.keeping
                )
                return replace(seen, gate=[*self.site.omnia_locks(), *problems_of(artifacts)])
            case "bar" | "admit" | "switch":
                self._ha(state.step, host)
            case "install":
                raise_on_errors(self.keep.verify([self.change], only_rollback=state.goal == "source"))
                return Outcome(
                    self.site.install({(host, self._address(host)): self.change}, state.goal, self.keep)
                )
            case "validate":
                return Outcome(self._validate(state, [host]))
            case "switch-back":
                self._ha("switch", str(state.leaving))
                return Outcome(self.site.endpoint_problems(self.oim.ha.seconds))
            case "migrate":
                command = self.manifest.migration and self.manifest.migration.command
                seconds = self.site.settings.step_seconds
                target = Host(host, self._address(host), {"command": command, "seconds": seconds})
                self.site.ansible.one("omnia_rollout_migrate", target, seconds=seconds + GRACE, fix=MEND)
            case "finish":
                return self._finish(state)
        return Outcome()

    def _finish(self, state: Oim) -> Outcome:
        problems = self._validate(state, [host.name for host in self.oim.hosts])
        seen = self._observe(state)
        problems += [*seen.endpoint, *(each for host in seen.hosts.values() for each in host.unready)]
        problems += _unpaired(seen.hosts, _HA_FIX)
        if state.goal == "target" and (migration := self.manifest.migration):
            message = f"The shared state has not reached {migration.to}."
            late = [name for name, host in seen.hosts.items() if host.state_version != migration.to]
            problems += [
                Problem(message=message, fix="Check the migration, then resume.", node=name) for name in late
            ]
        return replace(seen, problems=problems)

    def _observe(self, state: Oim) -> Outcome:
        # A replica needs a moment to catch up after a switch. A host in repair is not waited for.
        patience = self.site.settings.check_seconds
        hosts = observe(self.site, self.oim, 0 if state.unsound else patience)
        serves = any(host.role == "active" for host in hosts.values())
        return Outcome(hosts=hosts, endpoint=self.site.endpoint_problems(patience if serves else 0))

    def _validate(self, state: Oim, names: Sequence[str]) -> list[Problem]:
        versions, goal = self.change.towards(state.goal).versions, self.manifest.version(state.goal)
        asked = _checks(self.site, self.oim)
        played = self.site.inspect(
            [Host(name, self._address(name), {**asked, "packages": list(versions)}) for name in names]
        )
        problems = played.problems(MEND)
        for name, facts in played.results.items():
            said, wrong = facts.get("commands", {}), wrong_versions(facts.get("packages", {}), versions)
            if said.get("version") != goal:
                wrong.append(f"Its version is {said.get('version') or 'unknown'}, not {goal}.")
            if not self.manifest.state or said.get("state_version") not in self.manifest.state.reads(
                state.goal
            ):
                wrong.append(f"Version {goal} does not read the state it sees: {said.get('state_version')}.")
            problems += failed_checks(name, facts, wrong)
        return problems

    def _ha(self, action: str, name: str) -> None:
        host = Host(name, self._address(name), _asked(self.oim, action, name))
        # Pacemaker is waited for before and after the change.
        self.site.ansible.one(self.oim.ha.role, host, seconds=2 * self.oim.ha.seconds + GRACE, fix=_HA_FIX)

    def _address(self, name: str) -> str:
        addresses = {host.name: host.address for host in self.oim.hosts}
        if name not in addresses:
            raise refusal(
                f"The journal names the OIM host {name}, which the settings do not.",
                "Put it back under `oim.hosts`.",
            )
        return addresses[name]


def observe(site: Site, oim: OimSettings, patience: float, *, roles: bool = True) -> dict[str, Seen]:
    """Each host's role, versions and health."""
    checks = _checks(site, oim) | {"seconds": patience}
    asked = [Host(each.name, each.address, _asked(oim, "status", each.name)) for each in oim.hosts if roles]
    inspected = [Host(each.name, each.address, checks) for each in oim.hosts]
    ha, played = site.inspect_after({oim.ha.role: asked}, inspected, oim.ha.seconds)
    hosts = {}
    for name in (host.name for host in oim.hosts):
        unready = [each for each in (*ha.problems(_HA_FIX), *played.problems(OIM_FIX)) if each.node == name]
        said = ha.results.get(name, {}).get("problems", [])
        unready += [Problem(message=each, fix=_HA_FIX, node=name) for each in said]
        facts = played.results.get(name, {"failed": []})
        failed = failed_checks(name, facts)
        stale = [
            each for each in failed if "stale" not in facts or each.message in map(redact, facts["stale"])
        ]
        versions = [facts.get("commands", {}).get(key) for key in ("version", "state_version")]
        failing = [each for each in failed if each not in stale]
        hosts[name] = Seen(_role(name, ha.results), versions[0], versions[1], [*unready, *stale], failing)
    return hosts


def health(site: Site) -> list[Problem]:
    """What keeps compute nodes from relying on the OIM. Roles count where the HA software is described."""
    if not (oim := site.settings.oim):
        return []
    roles = len(oim.hosts) == 2 and bool(oim.ha.options or oim.ha.role != Ha().role)
    hosts = observe(site, oim, site.settings.check_seconds, roles=roles)
    problems = [each for host in hosts.values() for each in host.problems]
    problems += _unpaired(hosts, OIM_FIX) if roles else []
    return [*problems, *site.endpoint_problems(site.settings.check_seconds)]


def _unpaired(hosts: Mapping[str, Seen], fix: str) -> list[Problem]:
    if sorted(host.role for host in hosts.values()) == ["active", "passive"]:
        return []
    seen = ", ".join(f"{name} is {host.role}" for name, host in hosts.items())
    return [Problem(message=f"The OIM pair lacks one active and one passive host: {seen}.", fix=fix)]


def _checks(site: Site, oim: OimSettings) -> dict[str, Any]:
    commands = {"version": oim.version_command or OMNIA_VERSION, "state_version": oim.state_version_command}
    return site.checks(oim) | {"commands": commands, "state_check": oim.state_check}


def _asked(oim: OimSettings, action: str, name: str) -> dict[str, Any]:
    (peer,) = (host.name for host in oim.hosts if host.name != name)
    return {
        "action": action,
        "node": name,
        "peer": peer,
        "options": oim.ha.options,
        "seconds": oim.ha.seconds,
    }


def require_pair(oim: OimSettings | None) -> OimSettings:
    if not oim:
        raise refusal("The settings describe no OIM.", "Add `oim`, with both hosts and the stable endpoint.")
    if min(len({host.name for host in oim.hosts}), len({host.address for host in oim.hosts})) < 2:
        message = "This OIM is one machine: with no passive host to hand over to, its service would stop."
        raise refusal(
            message, "Use Omnia's own upgrade in a maintenance window, or deploy an HA pair.", Stage.SCOPE
        )
    if not (oim.state_version_command and oim.state_check):
        fix = "Set `oim.state_version_command` and `oim.state_check`."
        raise refusal("The settings do not say how to read and check the shared state.", fix)
    return oim


def _role(name: str, views: Mapping[str, Mapping[str, Any]]) -> Role:
    """A role counts only if both hosts answer, and see the same actives."""
    seen = [sorted(view["active"]) for view in views.values() if view.get("active") is not None]
    if len(seen) != 2 or seen[0] != seen[1]:
        return "unknown"
    return "active" if name in seen[0] else "passive"
