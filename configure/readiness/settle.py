"""Wait for the control plane's readiness, and record it."""

import asyncio

from ...core.findings import Finding, Stage
from ..guests.crashloop import CrashWatch, FaultWatch, control_plane_pods, last_words
from ..guests.guest import Guest, at_once
from ..guests.kube import Unanswered, kubelet_version
from ..guests.report import Check, judged
from ..guests.run import Run
from . import causes, diagnosis, judge
from .facts import Facts
from .observe import View, observe, observe_traffic, observe_workers
from .settling import Look, Settling
from .survey import survey


async def settle(run: Run, guests: list[Guest], patience: float) -> View:
    """Record the checks of the last look: the one that ended the settling time, or the wait."""
    expected = {run.node_name(node): str(node.address) for node in run.site.nodes}
    watches = [CrashWatch(guest, Stage.APPLICATION) for guest in guests]
    settling = Settling(run, patience)
    facts: Facts | None = None
    crashes: list[Finding] = []
    faults, doomed = FaultWatch(guests[0]), False

    async def look() -> Look[View]:
        nonlocal facts, crashes, doomed
        view, looping = await asyncio.gather(
            observe(guests, run.vip), at_once(each.look() for each in watches)
        )
        crashes = [each for found in looping for each in found]
        checks = [Check.failed("crash_loop", each) for each in crashes]
        checks += judge.judge_control_plane(view, expected)
        last = settling.deadline.passed or bool(crashes) or doomed
        if last or all(check.passed for check in checks):  # the costly part
            traffic = observe_traffic(view, guests, settling.probe_seconds(last))
            if facts and settling.steady:  # what it reads does not flicker
                await traffic
            else:
                facts, _ = await asyncio.gather(survey(run), traffic)
            checks += [*judge.judge_traffic(view), *judge.judge_ports(facts)]
            checks += diagnosis.checks(facts, causes.matches(facts))
        found = Look(view, checks, last)
        findings = [check.finding for check in checks if check.finding]
        doomed = bool(found.failing and not last and await faults.look(findings))
        return found

    ended = await settling.until_over(look)
    view, checks = ended.seen, ended.checks
    if ended.failing and not crashes:
        checks = [check for found in await at_once(map(_stopped, guests)) for check in found] + checks
    _record(run, view, checks)
    run.report.warnings += causes.warnings(facts) if facts else ()
    if view.pilot:
        try:
            run.report.workers = await observe_workers(view.pilot.api)
        except Unanswered as unanswered:
            run.report.warn(
                Stage.APPLICATION, f"No list of workers: {unanswered}", "Ask again.", field="workers"
            )
    return view


async def _stopped(guest: Guest) -> list[Check]:
    """A quick look cannot tell a loop from a single exit, but the pod's last words help with either."""
    return [
        judged(
            Stage.APPLICATION,
            pod.name,
            guest.hostname,
            f"{pod.name} is not running ({pod.restarts} restarts). Its log ends:\n{last_words(pod)}",
            "",
            f"Mend the cause that the log names. All of it is in the guest: {pod.log}",
        )
        for pod in await control_plane_pods(guest)
        if not pod.running
    ]


def _record(run: Run, view: View, checks: list[Check]) -> None:
    run.report.record(checks)
    for node in view.nodes:
        state = run.report.nodes[node.hostname]
        ready = all(check.passed for check in checks if check.node in (None, node.hostname))
        state.application, state.holds_vip = "ready" if ready else "not-ready", node.holds_vip
    if not view.api:
        return
    versions = {kubelet_version(node) for node in view.api.nodes}
    if len(versions) > 1:
        message = f"The control plane runs several kubelet versions: {', '.join(sorted(versions))}."
        fix = "Finish replacing the nodes: Omnia's own readiness test wants one version."
        run.report.warn(Stage.APPLICATION, message, fix, field="kubelet_version")
