"""Wait for readiness, and require it to hold."""

import asyncio
from math import inf

from ...core import events, wait
from ...core.findings import Finding, Stage
from ..guests.crashloop import CrashWatch, FaultWatch, control_plane_pods, last_words
from ..guests.guest import Guest, at_once
from ..guests.kube import Unanswered, kubelet_version
from ..guests.report import Check, judged
from ..guests.run import Run
from . import causes, diagnosis, judge
from .facts import Facts
from .observe import View, growing_patience, observe, observe_traffic, observe_workers
from .survey import survey


async def settle(run: Run, guests: list[Guest], patience: float) -> View:
    """Record the checks of the last look: the one that ended the settling time, or the wait."""
    expected = {run.node_name(node): str(node.address) for node in run.site.nodes}
    watches = [CrashWatch(guest, Stage.APPLICATION) for guest in guests]
    deadline = wait.Deadline(patience)
    steady: wait.Deadline | None = None
    told: set[str] = set()
    facts: Facts | None = None
    faults, doomed = FaultWatch(guests[0]), False
    tries = growing_patience(run.pace.probe)

    async def look() -> tuple[View, list[Check], list[Finding]] | None:
        nonlocal steady, facts, doomed
        held = run.options.settle == 0 or (steady is not None and steady.passed)
        view, looping = await asyncio.gather(
            observe(guests, run.vip), at_once(each.look() for each in watches)
        )
        checks, crashes = (
            judge.judge_control_plane(view, expected),
            [each for found in looping for each in found],
        )
        last = deadline.passed or bool(crashes) or doomed
        if last or all(check.passed for check in checks):  # the costly part
            if facts and steady:  # what it reads does not flicker
                await observe_traffic(view, guests)
            else:
                traffic = observe_traffic(view, guests, None if last else next(tries))
                facts, _ = await asyncio.gather(survey(run), traffic)
            checks += [*judge.judge_traffic(view), *judge.judge_ports(facts)]
            checks += diagnosis.checks(facts, causes.matches(facts))
        failing = {check.name for check in checks if not check.passed}
        if last if failing or crashes else held:
            return view, checks, crashes
        steady = None if failing else steady or wait.Deadline(run.options.settle)
        if failing - told:
            told.update(failing)
            events.note(f"waiting for: {', '.join(sorted(failing))}")
        doomed = bool(failing and await faults.look([check.finding for check in checks if check.finding]))
        return None

    def pause() -> float:
        """The last look begins as the settling time ends."""
        return steady.left if steady else run.pace.poll * 2

    # `look` keeps the deadline, as settling that began in time may outlast it.
    ended = await wait.until_async(look, timeout=inf, interval=pause, eager=True)
    assert ended
    view, checks, crashes = ended
    failing = not all(check.passed for check in checks)
    checks = [Check.failed("crash_loop", finding) for finding in crashes] + checks
    if failing and not crashes:
        checks = [check for found in await at_once(map(_stopped, guests)) for check in found] + checks
    if not failing and not crashes and run.options.settle:
        checks.append(Check("settled", None, f"ready at every look for {run.options.settle:g} s"))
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
