"""A worker is ready when its pod and the control plane's reach each other, and that holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ....core import events
from ....core.findings import Failure, Stage
from ...cluster import ours
from ...cluster.render import probe
from ...guests.guest import Guest, at_once
from ...guests.kube import Object, Unanswered, condition, is_ready
from ...guests.report import Check, judged
from ...guests.run import Run
from ...onguest.pods import stopped
from ...readiness.observe import SERVICE, fetch, ready_pods
from ...readiness.settling import Look, Settling
from ...settings import host
from . import cluster
from .phases import PROBE

SERVICES = ("containerd", "kubelet")
_PROXIES = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy"
_FIX = "See `journalctl -u kubelet` in the guest, and `kubectl describe node` on the control plane."


@dataclass
class Seen:
    hostname: str
    stopped: list[str]
    node: Object = field(default_factory=dict)
    proxy: bool | None = None  # None where the pod network may replace kube-proxy
    pod: str | None = None  # its probe, if that is ready
    service: str | None = None  # who answered that pod for the Service's name
    # Whom its pod asked, or who asked for its pod: the name that should come back, and what did.
    fetched: dict[str, tuple[str, str]] = field(default_factory=dict)


async def check(run: Run, guests: list[Guest], patience: float) -> None:
    settling = Settling(run, patience)

    async def look() -> Look[None]:
        last = settling.deadline.passed
        try:
            seen, servers = await _observe(run, guests, partial(settling.probe_seconds, last))
            checks = [check for each in seen for check in judge(each, servers)]
        except Failure as failure:
            if not (isinstance(failure, Unanswered) or failure.findings[0].field == "control_plane"):
                raise
            checks = [Check.failed("control_plane", failure.findings[0])]
        return Look(None, checks, last)

    with events.step("Check readiness"):
        checks = (await settling.until_over(look)).checks
    run.report.record(checks)
    for guest in guests:
        if own := [each.passed for each in checks if each.node == guest.hostname]:  # else it is unknown
            run.report.nodes[guest.hostname].application = "ready" if all(own) else "not-ready"
    await at_once(host.warn_if_unmounted(run, guest) for guest in guests)


def judge(seen: Seen, servers: set[str]) -> Iterator[Check]:
    """Pure. `servers` are the names of the control plane's probe pods."""
    checked = partial(judged, Stage.APPLICATION, node=seen.hostname, fix=_FIX)
    problem = f"It does not run {', '.join(seen.stopped)}." if seen.stopped else None
    yield checked("services", problem=problem, detail=", ".join(SERVICES))
    why = condition(seen.node).get("message", "the API does not list it as a worker")
    yield checked(
        "node_ready", problem=None if is_ready(seen.node) else f"It is not Ready: {why}", detail="Ready"
    )
    if seen.proxy is not None:
        yield checked(
            "kube_proxy", problem=None if seen.proxy else "Its kube-proxy is not ready.", detail="ready"
        )
    problem = None if seen.pod else "Its probe pod is not running."
    yield checked("probe_pod", problem=problem, detail="scheduled and running")
    if not seen.pod:
        return
    problem = None if seen.service in servers else f"A pod could not reach {probe.SERVICE}: {seen.service}"
    detail = f"a pod resolved {probe.SERVICE} and was answered by {seen.service}"
    yield checked("service_dns", problem=problem, detail=detail)
    lost = [f"{way} ({answer})" for way, (wanted, answer) in seen.fetched.items() if answer != wanted]
    lost += [] if servers else ["to the control plane (none of its probe pods is ready)"]
    problem = f"Pod traffic failed {', '.join(lost)}." if lost else None
    yield checked("pod_traffic", problem=problem, detail=f"passes {', '.join(seen.fetched)}")


async def _observe(
    run: Run, guests: list[Guest], probe_seconds: Callable[[], float | None]
) -> tuple[list[Seen], set[str]]:
    pilot, paths = await cluster.pilot(run), (_PROXIES, probe.pods_of(PROBE), probe.PODS)
    nodes = {node["metadata"]["name"]: node for node in await pilot.api.items(cluster.NODES)}
    proxies, probes, servers = [ready_pods(await pilot.api.items(path)) for path in paths]
    down = await at_once(guest.remote.call(stopped) for guest in guests)
    seen = {
        guest: Seen(
            guest.hostname,
            [name for name in names if name in SERVICES],
            nodes.get(guest.name, {}),
            guest.name in proxies if ours.proxy_is_ours(run) else None,
        )
        for guest, names in zip(guests, down, strict=True)
    }
    running = [guest for guest in guests if guest.name in probes]
    seconds = probe_seconds() if running else None
    # Each worker tries the next one, so that the work does not grow with their square.
    await at_once(
        _traffic(pilot, seen[guest], probes[guest.name], servers, probes[peer.name], seconds)
        for guest, peer in zip(running, running[1:] + running[:1], strict=True)
    )
    return list(seen.values()), {pod["metadata"]["name"] for pod in servers.values()}


async def _traffic(
    pilot: Guest, seen: Seen, own: Object, servers: dict[str, Object], peer: Object, seconds: float | None
) -> None:
    seen.pod = own["metadata"]["name"]
    others = [*servers.values(), *([] if peer is own else [peer])]
    first = list(servers.values())[:1]
    out, *back = await at_once(
        [
            fetch(pilot, pilot, own, others, seconds),
            *(fetch(pilot, pilot, each, [own], seconds) for each in first),
        ]
    )
    seen.service = out[SERVICE]
    for pod in others:
        seen.fetched[f"to {pod['spec']['nodeName']}"] = (name := pod["metadata"]["name"], out[name])
    for pod, answers in zip(first, back, strict=True):
        seen.fetched[f"from {pod['spec']['nodeName']}"] = (name := own["metadata"]["name"], answers[name])
