"""Update diskless nodes: assign what each boots, notice drift, and reboot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core import events
from ...core.findings import Stage
from ...core.secrets import redact
from ..machines.common import Problem
from ..machines.compute import Assignment
from ..planning.plan import Member
from ..update.manifest import Boot, Manifest, Side
from ..update.values import fold
from . import openchami
from .ansible import Host
from .site import Site


@dataclass(frozen=True)
class Booter:
    site: Site
    manifest: Manifest

    def among(self, members: Sequence[Member]) -> list[Member]:
        return [member for member in members if self.manifest.change(str(member.entry)).update.boot]

    def live(self, members: Sequence[Member]) -> dict[str, Assignment]:
        found: dict[str, Assignment] = {}
        for service, theirs in openchami.by_service(members, self.site.settings.openchami):
            found |= service.assignments(theirs)
        return found

    def wanted(self, member: Member, side: Side, prior: Assignment) -> Assignment:
        return prior if side == "source" else openchami.assignment(self._boot(member, side), prior)

    def priors(
        self, members: Sequence[Member], known: Mapping[str, Assignment]
    ) -> tuple[dict[str, Assignment], list[Problem]]:
        """What each node goes back to. Its live assignment must be that, or the update's."""
        live, priors, problems = self.live(members), {}, []
        for member in members:
            name, source, target = member.hostname, self._boot(member, "source"), self._boot(member, "target")
            now = live.get(name)
            boots = f"{now.kernel} {now.initrd} {now.params}" if now else ""
            if name not in known and redact(boots) != boots:
                message = "Its boot URLs or parameters hold a credential, which must not reach the journal."
                problems.append(Problem(message=message, fix="Pass it to the node another way.", node=name))
            elif name in known:
                if now not in (known[name], self.wanted(member, "target", known[name])):
                    problems.append(_drift(name, now, "Put the assignment back, or exclude the node."))
            elif now and (openchami.boots(now, source) or openchami.boots(now, target)):
                priors[name] = openchami.assignment(source, now)
            else:
                message = f"Unsupported path: it boots {_words(now)}, not what the manifest's rollback gives."
                fix = "Use a manifest that starts from what the node boots, or exclude it."
                problems.append(Problem(message=message, fix=fix, node=name, stage=Stage.ARTIFACT))
        return priors, problems

    def drift(self, members: Sequence[Member], side: Side, priors: Mapping[str, Assignment]) -> list[Problem]:
        members = [member for member in members if member.hostname in priors]
        live = self.live(members)
        fix = "Something else wrote it, perhaps Omnia's provisioning. Put it back, or resume with --unit."
        return [
            _drift(member.hostname, live.get(member.hostname), fix)
            for member in members
            if live.get(member.hostname) != self.wanted(member, side, priors[member.hostname])
        ]

    def assign(
        self, members: Sequence[Member], side: Side, priors: Mapping[str, Assignment]
    ) -> list[Problem]:
        for service, theirs in openchami.by_service(members, self.site.settings.openchami):
            wanted = {member: self.wanted(member, side, priors[member.hostname]) for member in theirs}
            access = {"token_file": service.settings.token_file, "ca": service.settings.ca}
            host = Host("openchami", None, {"requests": service.changes(wanted), **access})
            fix = "Check the boot service and the token."
            self.site.ansible.one(
                "omnia_rollout_assign", host, seconds=self.site.settings.step_seconds, fix=fix
            )
        return self.drift(members, side, priors)

    def reboot(self, members: Sequence[Member], boot_ids: Mapping[str, str]) -> list[Problem]:
        policy = self.site.settings.compute
        failed = self._reboot(members, boot_ids)
        if failed and policy.power_cycle:
            events.note(f"Power-cycling {fold(failed)}")
            host = Host("power", None, {"command": policy.power_cycle, "nodes": list(failed)})
            hook = self.site.ansible.play("omnia_rollout_power_cycle", [host], seconds=policy.reboot_seconds)
            if hook.failures:
                failed = {name: f"{why} {hook.failures['power']}" for name, why in failed.items()}
            else:
                failed = self._reboot([member for member in members if member.hostname in failed], boot_ids)
        fix = "Look at its console. To get past a dead node, see --exclude and `compute.failure_budget`."
        return [Problem(message=why, fix=fix, node=name) for name, why in failed.items()]

    def running(
        self, member: Member, side: Side, prior: Assignment, facts: Mapping[str, Any]
    ) -> Iterator[str]:
        """How the running system differs from its assignment."""
        words = facts.get("cmdline", "").split()
        # The boot service and iPXE fill in variables, and BSS puts its own initrd= in the place of any other.
        params = self.wanted(member, side, prior).params.split()
        wanted = [word for word in params if "$" not in word and not word.startswith("initrd=")]
        if missing := [word for word in wanted if word not in words]:
            yield f"It did not boot its assignment: its kernel command line lacks {' '.join(missing)}."
        release = self._boot(member, side).kernel_release
        if release and facts.get("kernel") != release:
            yield f"It runs the kernel {facts.get('kernel')}, not {release}."

    def _reboot(self, members: Sequence[Member], boot_ids: Mapping[str, str]) -> dict[str, str]:
        seconds = self.site.settings.compute.reboot_seconds
        hosts = [
            Host(each.hostname, each.address, {"boot_id": boot_ids[each.hostname], "seconds": seconds})
            for each in members
        ]
        played = self.site.ansible.play("omnia_rollout_reboot", hosts, seconds=2 * seconds)
        same = [
            name for name, found in played.results.items() if found.get("boot_id", "") in ("", boot_ids[name])
        ]
        return played.failures | dict.fromkeys(same, "Its boot id has not changed, so it did not reboot.")

    def _boot(self, member: Member, side: Side) -> Boot:
        boot = self.manifest.change(str(member.entry)).towards(side).boot
        assert boot
        return boot


def _words(assignment: Assignment | None) -> str:
    return (
        f"{assignment.kernel} and {assignment.initrd} with `{assignment.params}`"
        if assignment
        else "nothing by its MAC"
    )


def _drift(node: str, live: Assignment | None, fix: str) -> Problem:
    return Problem(message=f"Its boot assignment has drifted: it is now {_words(live)}.", fix=fix, node=node)
