"""Judge each node by the CIS Kubernetes Benchmark. Changes nothing."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

from ....core import events
from ....core.findings import Failure, Finding, Owner, Stage
from ....core.secrets import redact
from ...guests.guest import Guest, at_once
from ...guests.kube import Unanswered
from ...guests.report import Check
from ...guests.run import Run
from ...onguest.hardening import benchmark_facts
from ..session import members
from .controls import BENCHMARK, CONTROLS, EXCEPTIONS, PROXY_KUBECONFIG, SEARCHED, Control
from .facts import PROGRAMS, Facts, Unread
from .rules import some

_MEND = (
    "Set `cluster.hardening: true` in site.yml, and run `omnia-guest configure`. "
    "An argument in cluster.extra_args overrules it."
)


@dataclass(frozen=True)
class Outcome:
    id: str
    title: str
    result: Literal["passed", "failed", "exception", "manual", "unknown"]
    detail: str  # what was seen
    reason: str = ""  # for an exception


def judge(facts: Facts) -> list[Outcome]:
    """Pure."""
    return [_outcome(control, facts) for control in CONTROLS]


def _outcome(control: Control, facts: Facts) -> Outcome:
    about = control.id, control.title
    if not control.rule:
        return Outcome(*about, "manual", "a person must judge this")
    try:
        passed, seen = control.rule(facts)
    except Unread as unread:
        return Outcome(*about, "unknown", str(unread))
    if not passed and (exemption := EXCEPTIONS.get(control.id)) and exemption.applies(facts):
        return Outcome(*about, "exception", redact(seen), exemption.reason)
    return Outcome(*about, "passed" if passed else "failed", redact(seen))


async def gather(guest: Guest) -> Facts:
    found, kubelet = await guest.remote.call(benchmark_facts, [*PROGRAMS], SEARCHED, PROXY_KUBECONFIG), None
    with suppress(Unanswered):
        kubelet = (await guest.api.get(f"/api/v1/nodes/{guest.name}/proxy/configz")).get("kubeletconfig")
    return Facts(**found, kubelet=kubelet)


async def report(run: Run) -> None:
    """Every node of the site gets every check, also one that could not be read."""
    guests = members(run)
    with events.step("Check the CIS benchmark"):
        facts = dict(
            zip([guest.hostname for guest in guests], await at_once(map(gather, guests)), strict=True)
        )
    listed = []
    for name in run.report.nodes:
        outcomes = judge(facts[name]) if name in facts else [*map(_unseen, CONTROLS)]
        listed += [{"node": name, **asdict(each)} for each in outcomes]
        run.report.record(_summary(name, outcomes, member=name in facts))
    run.report.more["cis"] = {"benchmark": BENCHMARK, "checks": listed}


def _unseen(control: Control) -> Outcome:
    if not control.rule:
        return _outcome(control, Facts())
    return Outcome(control.id, control.title, "unknown", "it was not reached as a member of the cluster")


def _summary(node: str, outcomes: list[Outcome], *, member: bool) -> list[Check]:
    def error(stage: Stage, message: str, fix: str, ids: list[str]) -> Check:
        owner = Owner.CLUSTER_ADMINISTRATOR
        return Check.failed(
            "cis", Finding(stage, message, fix, node=node, field="cis", found=ids, owner=owner)
        )

    checks = []
    if failed := [each.id for each in outcomes if each.result == "failed"]:
        checks.append(error(Stage.CONFIGURATION, f"CIS checks fail: {', '.join(failed)}.", _MEND, failed))
    if unread := [each for each in outcomes if each.result == "unknown"]:
        causes = some(dict.fromkeys(each.detail for each in unread))
        message = f"{len(unread)} CIS checks could not be judged: {causes}."
        stage = Stage.APPLICATION if member else Stage.CONFIGURATION
        fix = "Run again once `omnia-guest status` shows the node configured and ready."
        checks.append(error(stage, message, fix, [each.id for each in unread]))
    return checks or [Check("cis", node, "none fails, and none is unknown")]


def require_control_plane(run: Run) -> None:
    if run.options.cis and not run.site.is_control_plane:
        message = "The CIS checks are of the control plane, and none reads a node of another group."
        raise Failure(Finding(Stage.INPUT, message, "Leave out --cis or --group.", field="cis"))
