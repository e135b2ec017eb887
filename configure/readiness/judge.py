"""Judge one look at the cluster. Pure. A check says what was seen; why is for the rules in `causes`."""

from collections.abc import Iterator, Mapping
from functools import partial

from ...core.findings import Stage
from ..cluster.render import probe
from ..guests.kube import Answer, condition, is_ready
from ..guests.report import Check, judged
from ..onguest.pods import COMPONENTS, SERVICES
from .causes.rule import LOOK_FURTHER
from .facts import Facts
from .observe import SERVICE, ApiView, NodeView, View

MOST_RAFT_SPREAD = 100
_check = partial(judged, Stage.APPLICATION, fix=LOOK_FURTHER)


def judge_control_plane(view: View, expected: Mapping[str, str]) -> list[Check]:
    """`expected` maps the Kubernetes name of every node in the site to its address."""
    checks = [check for node in view.nodes for check in _services(node)]
    checks += [_vip_owner(view), *_etcd(view, set(expected.values()))]
    if view.api:
        checks.append(_membership(view.api, set(expected)))
        checks += [check for node in view.nodes for check in _registered(node, view.api)]
    else:
        checks.append(_check("membership", None, "No API server could list the nodes.", ""))
    return checks


def judge_traffic(view: View) -> Iterator[Check]:
    if not view.api:
        return
    pods = {pod["metadata"]["name"]: node for node, pod in view.api.probes.items()}
    for node in view.nodes:
        if node.fetched is None:
            continue  # It has no probe pod, which has failed a check already.
        answer = node.fetched[SERVICE]
        yield _check(
            "service_dns",
            node.hostname,
            None if answer in pods else f"A pod could not reach {probe.SERVICE} by name: {answer}",
            f"a pod resolved {probe.SERVICE} and was answered by {answer}",
        )
        peers = {pod: answer for pod, answer in node.fetched.items() if pod != SERVICE}
        lost = [f"{pods[pod]} ({answer})" for pod, answer in peers.items() if answer != pod]
        if peers:
            yield _check(
                "pod_traffic",
                node.hostname,
                f"A pod could not reach the pods on {', '.join(lost)}." if lost else None,
                f"a pod reached the pods on {', '.join(pods[pod] for pod in peers)}",
            )


def judge_ports(facts: Facts) -> Iterator[Check]:
    """Connections that were open before a filter came live on, and would hide it until a restart."""
    for node in facts.members if len(facts.nodes) > 1 else ():
        closed = [f"{peer} port {port}" for peer, reach in node.peers.items() for port in reach.blocked]
        problem = f"It cannot reach {', '.join(closed)}." if closed else None
        yield _check("ports", node.hostname, problem, "no port of a peer is filtered")


def _services(node: NodeView) -> Iterator[Check]:
    def answered(name: str, what: str, answer: Answer) -> Check:
        problem = None if answer.ok else f"{what} is not ready: {answer.reason}"
        return _check(name, node.hostname, problem, f"{what} is ready")

    problem = f"It does not run {', '.join(node.stopped)}." if node.stopped else None
    fix = f"See why with `systemctl status {' '.join(node.stopped)}` in the guest. Nothing was restarted."
    yield _check("services", node.hostname, problem, ", ".join(SERVICES), fix=fix)
    yield answered("etcd_health", "Its etcd member", node.etcd_health)
    yield answered("readyz", "Its API server", node.readyz)
    yield answered("vip_answers", "The API server behind the VIP", node.vip_readyz)


def _vip_owner(view: View) -> Check:
    owners = [node.hostname for node in view.nodes if node.holds_vip]
    problem = f"The VIP is held by {' and '.join(owners) or 'no node that we reached'}."
    return _check("vip_owner", None, None if len(owners) == 1 else problem, "".join(owners), found=owners)


def _etcd(view: View, addresses: set[str]) -> Iterator[Check]:
    statuses = [node.etcd_status for node in view.nodes if node.etcd_status]
    leaders = {status.leader for status in statuses}
    indexes = [status.raft_index for status in statuses] or [0]
    problem = None
    if len(leaders) != 1 or None in leaders:
        problem = "etcd's members do not agree on one leader."
    elif (spread := max(indexes) - min(indexes)) > MOST_RAFT_SPREAD:
        problem = f"An etcd member is {spread} entries behind; the limit is {MOST_RAFT_SPREAD}."
    yield _check("etcd_leader", None, problem, "one leader")

    healthiest = sorted(view.nodes, key=lambda node: not node.etcd_health.ok)
    members = next((node.etcd_members for node in healthiest if node.etcd_members), None)
    if members is None:
        yield _check("etcd_members", None, "No etcd member could list the others.", "")
    else:
        found = [f"{each.address} (a learner)" if each.learner else each.address for each in members]
        yield _same("etcd_members", "etcd", addresses, found)


def _membership(api: ApiView, names: set[str]) -> Check:
    found = [node["metadata"]["name"] for node in api.nodes]
    return _same("membership", "The control plane", names, found)


def _same(name: str, what: str, expected: set[str], found: list[str]) -> Check:
    differences = {"lacks": expected - set(found), "has the extra member": set(found) - expected}
    said = [f"{verb} {', '.join(sorted(names))}" for verb, names in differences.items() if names]
    return _check(
        name,
        None,
        f"{what} {' and '.join(said)}." if said else None,
        ", ".join(sorted(found)),
        fix="`omnia-guest configure` joins new nodes and removes stuck learners.",
        expected=sorted(expected),
        found=sorted(found),
    )


def _registered(node: NodeView, api: ApiView) -> Iterator[Check]:
    item = next((each for each in api.nodes if each["metadata"]["name"] == node.name), {})
    why = condition(item).get("message", "it is not registered")
    yield _check("node_ready", node.hostname, None if is_ready(item) else f"It is not Ready: {why}", "Ready")

    ready = [
        pod["metadata"]["labels"].get("component")
        for pod in api.static_pods
        if pod["spec"].get("nodeName") == node.name and is_ready(pod)
    ]
    down = [name for name in COMPONENTS if ready.count(name) != 1]
    problem = f"It does not run one ready pod of {', '.join(down)}." if down else None
    yield _check("static_pods", node.hostname, problem, ", ".join(COMPONENTS))

    problem = None if node.name in api.probes else "Its probe pod is not running."
    fix = f"See `kubectl -n {probe.NAMESPACE} describe pods`."
    yield _check("probe_pod", node.hostname, problem, "scheduled and running", fix=fix)
