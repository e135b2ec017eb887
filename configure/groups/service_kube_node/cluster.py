"""The workers' way to the cluster: a session on its control plane, and how its objects know them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ....core.findings import Failure, Finding, Stage
from ...checks import session as sessions
from ...cluster.decide import find_pilot
from ...guests.guest import Guest, at_once
from ...guests.kube import API_PORT
from ...guests.report import Check, judged, refusal
from ...guests.run import Run
from ...onguest import network

NAME = __name__.split(".")[-2]
LABEL = {"omnia-guest/group": NAME}
NODES = f"/api/v1/nodes?labelSelector=omnia-guest%2Fgroup%3D{NAME}"
KUBELET_PORT = 10250


@asynccontextmanager
async def session(run: Run, lock: bool) -> AsyncIterator[None]:
    """A look needs only one node of the control plane. It comes first: workers are compared with it."""
    async with sessions.session(beside(run), lock=lock), sessions.session(run, lock=lock):
        run.report.warnings += [error.as_warning() for error in beside(run).report.errors]
        _refuse_strangers(run)
        yield


def require_whole(run: Run) -> None:
    """Before a change, as each node of the control plane may be given routes."""
    for error in beside(run).report.errors:
        run.report.warnings.remove(error.as_warning())
        run.report.record([Check.failed("control_plane", error)])


def beside(run: Run) -> Run:
    assert run.control_plane
    return run.control_plane


def _refuse_strangers(run: Run) -> None:
    known = {guest.kubernetes.authority for guest in sessions.members(beside(run))}
    for guest in sessions.members(run) if known else ():
        if guest.kubernetes.authority not in known:
            message = (
                "It belongs to another cluster: its CA is not the control plane's. It was left as it is."
            )
            fix = "Have its owner re-create the VM from the release's disk."
            run.report.record([Check.failed("ownership", refusal(message, fix, "ownership", guest.hostname))])
            run.report.nodes[guest.hostname].configuration = "foreign"


async def pilot(run: Run) -> Guest:
    if found := await find_pilot(sessions.members(beside(run))):
        return found
    message = "No API server of the control plane answers."
    fix = "Run `omnia-guest configure` or `omnia-guest status`, with no --group: workers need it to be ready."
    raise Failure(Finding(Stage.APPLICATION, message, fix, field="control_plane"))


async def check_ports(run: Run) -> None:
    """Both ways, between each worker and the control plane."""
    servers, seconds = beside(run).guests, run.pace.probe * 2

    async def of(guest: Guest) -> Check:
        idle, taken = not guest.kubernetes.ever_started, []
        if idle:
            taken = await guest.remote.call(network.listen, guest.address, [KUBELET_PORT])
        ways = [(guest, server, API_PORT) for server in servers]
        ways += [(server, guest, KUBELET_PORT) for server in servers]
        results = await at_once(
            a.remote.call(network.dial, [(b.address, port)], seconds) for a, b, port in ways
        )
        await guest.remote.call(network.stop_listening)
        if taken:
            fix = "Stop that program: the guest must be the cluster's alone."
            problem = f"Another program listens on port {KUBELET_PORT}."
            return judged(Stage.CONFIGURATION, "ports_free", guest.hostname, problem, "", fix)
        # Where Kubernetes runs, a refusal means that a service is down, which is for readiness to report.
        closed = [
            f"{a.hostname} cannot reach {b.hostname} port {port}"
            for (a, b, port), (result,) in zip(ways, results, strict=True)
            if result == "blocked" or (result == "refused" and idle and b is guest)
        ]
        return judged(
            Stage.REACHABILITY,
            "ports",
            guest.hostname,
            f"{'; '.join(closed)}." if closed else None,
            f"no filter between it and {', '.join(each.hostname for each in servers)}",
            f"Allow TCP {API_PORT} to the control plane, and TCP {KUBELET_PORT} from it.",
        )

    reached = [guest for guest in run.guests if guest.readings.host.holding(guest.address)]
    run.report.record(await at_once(map(of, reached if servers else [])))
