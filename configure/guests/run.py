"""One run against a site, and the one place where a guest gets changed."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ...core import events, wait
from ...core.findings import Failure, Finding, Stage
from ...inventory.site import Cluster, Node, Site
from ...inventory.site.kinds import Kind, declarations
from ..onguest.journal import journals
from ..ssh.remote import File, Pace, Remote
from .adjustments import Tuning, for_adjustments
from .crashloop import unless_crashing
from .guest import Guest
from .kube import Unanswered
from .observed import CLAIM, GROUP_KEY, Claim, Readings
from .release_gate import Admitted
from .report import NodeReport, Report

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    replace: Sequence[str] = ()  # hostnames or addresses
    settle: float = 5  # how long readiness must hold, in seconds
    wait: float | None = None  # for readiness; the default depends on whether anything was changed
    # No command sets the next two. They let tests run on containers, which have no firmware or cloud-init.
    tuning: Tuning | None = None
    amend: Callable[[Node, Readings], Readings] | None = None
    cis: bool = False  # also judge the nodes by the CIS benchmark
    remove: Sequence[str] = ()  # members that the site no longer lists


@dataclass
class Run:
    site: Site
    admitted: Admitted
    options: Options = field(default_factory=Options)
    control_plane: "Run | None" = None  # for another group, whose nodes are then the site's `nodes`

    def __post_init__(self) -> None:
        adjustments = self.site.lab_adjustments
        self.tuning = self.options.tuning or for_adjustments(
            "patience" in adjustments, "one-vcpu" in adjustments
        )
        self.guests: list[Guest] = []  # those that we reached, in the site's order
        self.log_in: Callable[[Node, Collection[bytes] | None], Awaitable[Remote]] | None = None  # anew
        self.to_mend: set[tuple[str, str | None]] = set()  # causes that were found, and their nodes
        self.report = Report({n.hostname: NodeReport(n.hostname, str(n.address)) for n in self.site.nodes})

    @property
    def pace(self) -> Pace:
        return self.tuning.pace

    @property
    def vip(self) -> str:
        return str(self.site.cluster.vip)

    @property
    def cluster_guests(self) -> list[Guest]:
        """With the control plane's, if this run is of another group."""
        return [*self.guests, *(self.control_plane.guests if self.control_plane else ())]

    @property
    def imagined(self) -> bool:
        """A dry run has passed over a change, so the cluster is not what later steps would meet."""
        return self.options.dry_run and bool(self.report.changes)

    def foreseen(self, guest: Guest, key: str) -> Any:
        """The value that a dry run would have given a setting by now, if it would have changed it."""
        listed = (
            c.get("settings", ())
            for c in self.report.changes
            if self.imagined and c["node"] == guest.hostname
        )
        return next((each["new"] for settings in listed for each in settings if each["key"] == key), None)

    def must_mend(self, guest: Guest | None, *causes: str) -> bool:
        return any((cause, guest.hostname if guest else None) in self.to_mend for cause in causes)

    def node_name(self, node: Node) -> str:
        return node.hostname if self.site.cluster.node_names == "hostname" else str(node.address)

    def settings(self, guest: Guest) -> dict[str, str]:
        """What cannot change once a node is part of the cluster."""
        cluster = self.site.cluster
        fixed = (key for key, declared, _ in declarations(Cluster) if declared.kind is Kind.FIXED)
        return {f"cluster.{key}": str(getattr(cluster, key)) for key in fixed} | {
            "node.address": guest.address,
            "node.name": guest.name,
            **({} if self.site.is_control_plane else {GROUP_KEY: self.admitted.group.name}),
        }

    def with_group(self, finding: Finding) -> Finding:
        """Advice is written for the control plane. About another group's node, its commands need the flag."""
        if self.site.is_control_plane or finding.node not in self.report.nodes:
            return finding
        named = rf"\g<0> --group {self.admitted.group.name}"
        return replace(finding, fix=re.sub("`omnia-guest (seed|configure|status)", named, finding.fix))

    def stop_on_errors(self) -> None:
        if self.report.errors:
            raise Failure

    async def change(
        self,
        guest: Guest,
        what: str,
        action: Callable[[], Awaitable[object]],
        settings: Sequence[dict[str, Any]] = (),
    ) -> None:
        """Every change goes through here, so a dry run takes the same path and only leaves out `action`.

        `settings` has the `key`, `old` and `new` of each setting that it changes.
        """
        about = {"settings": list(settings)} if settings else {}
        self.report.changes.append({"node": guest.hostname, "change": what, **about})
        if self.options.dry_run:
            events.note(f"{guest.hostname}: would {what}", node=guest.hostname)
            return
        with events.step(f"{guest.hostname}: {what}", node=guest.hostname, change=what):
            await action()

    async def install(
        self, guest: Guest, what: str, name: str, files: Sequence[File], then: Sequence[Sequence[str]] = ()
    ) -> None:
        """Put a named set of files in place and run `then`, unless both were done before."""
        if self.imagined and {"node": guest.hostname, "change": what} in self.report.changes:
            return
        if not await guest.remote.installed(name, files):
            await self.change(guest, what, lambda: guest.remote.install(name, files, then))

    async def stake(self, guest: Guest, claim: Claim) -> None:
        """For use inside a change."""
        await guest.remote.write(File(CLAIM, claim.model_dump_json(indent=2) + "\n"))
        await guest.look_again()

    async def until(self, guest: Guest, what: str, probe: Callable[[], Awaitable[T | None]]) -> T:
        """Wait inside a change for the probe's first true value, watching the guest's pods meanwhile."""
        said = ""

        async def attempt() -> T | None:
            nonlocal said
            try:
                return await probe()
            except Unanswered as unanswered:
                said = f" {unanswered}"
                return None

        polling = wait.until_async(attempt, timeout=self.pace.start, interval=self.pace.poll, eager=True)
        if found := await unless_crashing(guest, polling):
            return found
        journal = await guest.remote.call(journals, ["kubelet"], 8, "cat", self.pace.command)
        lines = "\n".join(line[:300] for line in journal["kubelet"].splitlines())
        message = f"Waited {self.pace.start:g} s in vain for {what}.{said}\nThe kubelet's log ends:\n{lines}"
        logs = "`omnia-guest support-bundle` collects" if self.site.is_control_plane else "Its journal has"
        fix = f"Run again, which resumes here. {logs} all the logs."
        raise Failure(Finding(Stage.CONFIGURATION, message, fix, node=guest.hostname, field="timeout"))
