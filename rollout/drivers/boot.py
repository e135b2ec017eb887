"""Update diskless nodes: assign what each boots, and notice drift."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...core import network
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from ..gateway import patiently
from ..machines.common import Problem
from ..machines.compute import Assignment
from ..planning.plan import Member
from ..update.manifest import Boot, Manifest, Side
from . import openchami, reboot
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
        fix = "Put it back. If Omnia undid it, repeat the SU: `compute rollback`, or `resume --unit`."
        return [
            _drift(member.hostname, live.get(member.hostname), fix)
            for member in members
            if live.get(member.hostname) != self.wanted(member, side, priors[member.hostname])
        ]

    def assign(
        self, members: Sequence[Member], side: Side, priors: Mapping[str, Assignment], unit: str = ""
    ) -> list[Problem]:
        for service, theirs in openchami.by_service(members, self.site.settings.openchami):
            wanted = {member: self.wanted(member, side, priors[member.hostname]) for member in theirs}
            self._send(service, partial(service.changes, wanted, unit))
        return self.drift(members, side, priors)

    def tidy(self, members: Sequence[Member]) -> list[Member]:
        """Remove our configurations, with no change to what a node boots. Returns who still needs one."""
        left = []
        for service, theirs in openchami.by_service(members, self.site.settings.openchami):
            if service.settings.api == "bss" or not (ours := service.overridden(theirs)):
                continue
            before = service.assignments(theirs)
            live = {each: before[each.hostname] for each in theirs if each.hostname in before}
            self._send(service, partial(service.handed_back, live))
            self._send(service, partial(service.changes, live, "accepted"))
            if service.assignments(theirs) != before:
                message = "The nodes' assignments changed while our configurations were removed."
                raise Failure(Finding(Stage.ROLLOUT, message, "Compare them with the manifest."))
            left += service.overridden(ours)
        return left

    def _send(self, service: openchami.Service, changes: Callable[[], list[openchami.Request]]) -> None:
        """The requests are worded again for each try: one that got no answer may have worked."""
        access = service.settings.model_dump(include={"token_file", "token_command", "ca"})

        def once() -> None:
            if not (requests := changes()):
                return
            host, fix = (
                Host("openchami", None, {"requests": requests, **access}),
                "Check the boot service and the token.",
            )
            done = self.site.ansible.one(
                "omnia_rollout_assign", host, seconds=self.site.settings.step_seconds, fix=fix
            )
            if done.get("again"):
                raise network.Unavailable(done["again"], may_pass=True)

        with openchami.understood(service.settings):
            patiently(once, service.settings.retry_seconds)

    def reboot(self, members: Sequence[Member], boot_ids: Mapping[str, str]) -> list[Problem]:
        return list(reboot.reboot(self.site, members, boot_ids).problems)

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
    message = f"Its boot assignment has drifted: it is now {_words(live)}."
    return Problem(message=message, fix=fix, node=node, pauses=True)
