"""Carry out the OIM machine's steps, through the HA contract that docs/rollout.md describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.findings import Stage, raise_on_errors
from ..machines.common import Problem, problems_of, refusal
from ..machines.oim import Oim, Outcome, Role, Seen
from ..planning.settings import Oim as OimSettings
from ..update.artifacts import Keep
from ..update.manifest import Change, Manifest
from .ansible import Host
from .site import MEND, Site, failed_checks, wrong_versions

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
                target = Host(host, self._address(host), {"command": command})
                self.site.ansible.one(
                    "omnia_rollout_migrate", target, seconds=self.site.settings.step_seconds, fix=MEND
                )
            case "finish":
                return self._finish(state)
        return Outcome()

    def _finish(self, state: Oim) -> Outcome:
        problems = self._validate(state, [host.name for host in self.oim.hosts])
        seen = self._observe(state)
        problems += [*seen.endpoint, *(each for host in seen.hosts.values() for each in host.unready)]
        if sorted(host.role for host in seen.hosts.values()) != ["active", "passive"]:
            problems.append(
                Problem(message="The pair no longer has one active and one passive host.", fix=_HA_FIX)
            )
        if state.goal == "target" and (migration := self.manifest.migration):
            message = f"The shared state has not reached {migration.to}."
            late = [name for name, host in seen.hosts.items() if host.state_version != migration.to]
            problems += [
                Problem(message=message, fix="Check the migration, then resume.", node=name) for name in late
            ]
        return replace(seen, problems=problems)

    def _observe(self, state: Oim) -> Outcome:
        names = [host.name for host in self.oim.hosts]
        # A replica needs a moment to catch up after a switch. A host in repair is not waited for.
        patience = 0 if state.unsound else self.site.settings.check_seconds
        asked = {"commands": self._commands(), "state_check": self.oim.state_check, "seconds": patience}
        ha, played = self.site.inspect_after(
            {self.oim.ha.role: [self._asked("status", name) for name in names]},
            [Host(name, self._address(name), asked) for name in names],
            self.oim.ha.seconds,
        )
        hosts = {}
        for name in names:
            status, facts = ha.results.get(name, {}), played.results.get(name, {})
            unready = [*filter(None, [ha.failures.get(name), played.failures.get(name)])]
            unready += [*status.get("problems", []), *facts.get("failed", [])]
            said = facts.get("commands", {})
            problems = [Problem(message=each, fix=_HA_FIX, node=name) for each in unready]
            hosts[name] = Seen(
                _role(name, ha.results), said.get("version"), said.get("state_version"), problems
            )
        switched = state.leaving and state.host and hosts[state.host].role == "active"
        return Outcome(
            hosts=hosts,
            endpoint=self.site.endpoint_problems(self.site.settings.check_seconds if switched else 0),
        )

    def _validate(self, state: Oim, names: Sequence[str]) -> list[Problem]:
        versions, goal = self.change.towards(state.goal).versions, self.manifest.version(state.goal)
        asked = self.site.checks(self.oim) | {
            "commands": self._commands(),
            "state_check": self.oim.state_check,
        }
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

    def _commands(self) -> dict[str, str | None]:
        return {
            "version": self.oim.version_command or OMNIA_VERSION,
            "state_version": self.oim.state_version_command,
        }

    def _ha(self, action: str, name: str) -> None:
        self.site.ansible.one(
            self.oim.ha.role, self._asked(action, name), seconds=2 * self.oim.ha.seconds, fix=_HA_FIX
        )

    def _asked(self, action: str, name: str) -> Host:
        (peer,) = (host.name for host in self.oim.hosts if host.name != name)
        ha = self.oim.ha
        return Host(
            name,
            self._address(name),
            {"action": action, "node": name, "peer": peer, "options": ha.options, "seconds": ha.seconds},
        )

    def _address(self, name: str) -> str:
        addresses = {host.name: host.address for host in self.oim.hosts}
        if name not in addresses:
            raise refusal(
                f"The journal names the OIM host {name}, which the settings do not.",
                "Put it back under `oim.hosts`.",
            )
        return addresses[name]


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
