"""The table of causes, and the findings that it makes of some facts. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....core.findings import Consequence, Finding, Owner, Severity, Stage
from ....core.text import MIB
from ...guests.report import weight
from ...onguest.pods import COMPONENTS
from ..facts import Facts, NodeFacts
from . import etcd, host, kubelet, login, network, runtime, workloads
from .rule import ETCD, LOOK_FURTHER, NODE, SPREADING, SYMPTOMS, Cause, Seen, quote, said

UNKNOWN = "unknown"
_LAYERS = {
    "Login": login,
    "Kernel and disks": host,
    "Network": network,
    "Services and containerd": runtime,
    "Kubelet and static pods": kubelet,
    "etcd": etcd,
    "Workloads and admission": workloads,
}
TABLE = {
    title: [each for each in vars(module).values() if isinstance(each, Cause)]
    for title, module in _LAYERS.items()
}
CAUSES = {cause.name: cause for causes in TABLE.values() for cause in causes}
# Findings of other stages that are causes already, by field: what follows from each.
_ALREADY = {"ssh": ETCD, "swap": NODE, "configured": {"membership", "etcd_members"}}
_WARNING_SHARE = 0.8
_ROOMY = 20 * 1024 * MIB
_STUCK = "Error syncing pod.*(CreatePodSandbox|RunContainer|CreateContainer)Error.*kube-system/"


@dataclass(frozen=True)
class Match:
    cause: Cause
    nodes: tuple[str, ...]  # none for the cluster
    seen: Seen

    @property
    def node(self) -> str | None:
        return self.nodes[0] if len(self.nodes) == 1 else None

    @property
    def mended(self) -> bool:
        return self.cause.mended or self.seen.mended

    def is_on(self, node: str | None) -> bool:
        return not (node and self.nodes) or node in self.nodes

    def explains(self, node: str | None, field: str | None) -> bool:
        """A cut between nodes shows on all of them; otherwise only some checks fail away from the cause."""
        spreads = field in SPREADING or "ports" in self.cause.explains
        fields = self.cause.explains if self.seen.only is None else self.seen.only
        return field in fields and (spreads or self.is_on(node))


def matches(facts: Facts) -> list[Match]:
    """Without those that follow from another, and those that need a failure which is not there."""
    found = [Match(c, (node,) if node else (), seen) for c in CAUSES.values() for node, seen in c.rule(facts)]
    found = [m for m in found if m.cause.standing or any(m.explains(s.node, s.field) for s in facts.symptoms)]
    alike: dict[object, Match] = {}
    for each in (m for m in found if not any(other.explains(m.node, m.cause.name) for other in found)):
        # A tool that went over every node is one cause. A login fails node by node, as it always has.
        key = (each.cause.name, each.seen.words, _fix(each), "sudo" in each.cause.explains and each.node)
        alike[key] = replace(each, nodes=alike[key].nodes + each.nodes) if key in alike else each
    return list(alike.values())


def _fix(match: Match) -> str:
    return match.cause.fix.format(node=match.node, **match.seen.values)


def to_mend(facts: Facts) -> set[tuple[str, str | None]]:
    """Each cause that `configure` mends, with its node, unless it follows from one that it does not."""
    others = [match for match in matches(facts) if not match.mended]
    found = [
        (c.name, node) for c in CAUSES.values() for node, seen in c.rule(facts) if c.mended or seen.mended
    ]
    return {(name, node) for name, node in found if not any(each.explains(node, name) for each in others)}


def finding(facts: Facts, match: Match, failed: Sequence[Finding] = ()) -> Finding:
    """It keeps the exit code and the field of the failure that would have led without it."""
    cause, words = match.cause, match.seen.words
    lead = min(failed, key=lambda each: (weight(each), each.node not in match.nodes), default=None)
    joined = any(node.joined and match.is_on(node.hostname) for node in facts.nodes)
    where = f"On {', '.join(match.nodes)}: " * (len(match.nodes) > 1)
    usual = Finding(Stage.APPLICATION if joined else Stage.CONFIGURATION, "", "", field=cause.name)
    return replace(
        lead or usual,
        message=where + cause.summary + ("" if words.startswith("\n") else " ") + words,
        fix=_fix(match),
        node=match.node,
        owner=match.seen.owner,
        cause=cause.name,
        consequences=_under([each for each in failed if each.cause != cause.name and each.field != "sudo"]),
    )


def explain(facts: Facts, failed: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """For each failure, the finding that accounts for it; and the causes that no failure shows yet."""
    found, accounts = matches(facts), list(failed)
    groups: dict[int, list[int]] = {}  # by index in `found`
    adopted: dict[int, list[int]] = {}  # by index in `failed`
    unknown: dict[str | None, list[int]] = {}
    for at, each in enumerate(failed):
        fitting = [i for i, m in enumerate(found) if _accounts_for(m, each)]
        parents = [i for i, other in enumerate(failed) if _follows(each, other)]
        if fitting:
            groups.setdefault(min(fitting, key=lambda i: each.node not in found[i].nodes), []).append(at)
        elif parents:
            adopted.setdefault(parents[0], []).append(at)
        elif each.field in SYMPTOMS and each.field != "sudo" and each.cause in (None, UNKNOWN):
            unknown.setdefault(each.node, []).append(at)
    if len(unknown.keys() - {None}) == 1 and None in unknown:  # the cluster's go under the one sick node
        shared = unknown.pop(None)
        next(iter(unknown.values())).extend(shared)

    def fold(places: list[int], account: Finding) -> None:
        for place in places:
            accounts[place] = account

    for index, places in groups.items():
        fold(places, finding(facts, found[index], [failed[at] for at in places]))
    for index, places in adopted.items():
        under = _under([failed[at] for at in places])
        fold([index, *places], replace(failed[index], cause=failed[index].field, consequences=under))
    for places in unknown.values():
        fold(places, _unknown(facts, [failed[at] for at in places]))
    return accounts, [finding(facts, match) for index, match in enumerate(found) if index not in groups]


def _accounts_for(match: Match, failure: Finding) -> bool:
    if failure.cause in CAUSES:  # from an earlier look
        same = match.cause.name == failure.cause and match.is_on(failure.node)
        return same or match.explains(failure.node, failure.cause)
    return match.explains(failure.node, failure.field)


def _follows(failure: Finding, other: Finding) -> bool:
    near = failure.node in (None, other.node) or failure.field in SPREADING
    running = other.field == "ssh" and other.found not in ("route", "timeout")  # only our login failed
    return not (failure.cause or running) and near and failure.field in _ALREADY.get(other.field or "", ())


def _under(failed: Sequence[Finding]) -> tuple[Consequence, ...]:
    return tuple(Consequence(each.node, each.field, each.message) for each in failed)


def _unknown(facts: Facts, failed: list[Finding]) -> Finding:
    lead, *others = failed
    if lead.cause:
        return replace(lead, consequences=lead.consequences + _under(others))
    node = next((each for each in facts.nodes if each.hostname == lead.node), None)
    lines = [
        f"{unit} says: {line[:400]}"
        for unit, complaints in (node.depth.complaints.items() if node and node.depth else ())
        for line in complaints[-3:]
        if line[:200] not in lead.message
    ]
    # DNS and Services are the whole cluster's, so any node's pod may be the one.
    pods = [(n, p) for n in facts.nodes if n.depth for p in n.depth.pods.values() if p.name not in COMPONENTS]
    if any(each.field == "service_dns" for each in failed):
        lines += [f"{p.name} on {n.hostname} ended with: {p.lines[-1][:400]}" for n, p in pods if p.lines]
    message = "\n".join([lead.message, "The cause is unknown: no rule matches what was seen.", *lines])
    return replace(
        lead, message=message, fix=lead.fix or LOOK_FURTHER, cause=UNKNOWN, consequences=_under(others)
    )


def stuck(facts: Facts) -> Iterator[Finding]:
    """Nodes on which waiting is in vain, whatever the cause."""
    for node in facts.nodes:
        exiting = [name for name in ("containerd", "kubelet") if node.machine.units[name].exits]
        message = f"{exiting[0]} keeps exiting." if exiting else None
        # Other pods fail for a while as a matter of course, until a pod network is up.
        running = [pod.name for pod in node.depth.pods.values() if pod.running] if node.depth else []
        down = "|".join(name for name in COMPONENTS if name not in running)
        if down and (found := said(node, "kubelet", f"{_STUCK}({down})-")):
            message = f"The kubelet cannot start a control-plane pod.{quote('kubelet', found)}"
        if message:
            failure = Finding(Stage.CONFIGURATION, message, "", node=node.hostname, field="timeout")
            yield _unknown(facts, [replace(failure, owner=Owner.CLUSTER_ADMINISTRATOR)])


def warnings(facts: Facts) -> Iterator[Finding]:
    """What is not yet a fault."""
    for node in facts.members:
        for field, message, fix in _running_out(node):
            yield Finding(Stage.APPLICATION, message, fix, Severity.WARNING, node.hostname, field)


def _running_out(node: NodeFacts) -> Iterator[tuple[str, str, str]]:
    if (member := node.member) and member.size >= (quota := etcd.quota(node)) * _WARNING_SHARE:
        sizes = f"{member.size // MIB} MiB of its quota of {quota // MIB}, with {member.in_use // MIB} in use"
        fix = "Run `omnia-guest etcd defrag`. If too much stays in use, raise quota-backend-bytes in "
        yield "etcd_quota", f"etcd's database takes {sizes}.", f"{fix}cluster.extra_args.etcd."
    for each in host.mounts(node):
        if host.LEAST_FREE <= each.free < min(each.size * (1 - _WARNING_SHARE), _ROOMY):
            message = (
                f"{each.mount} has {each.free // MIB:,} MiB free, {each.free / each.size:.0%} of its size."
            )
            yield "disk", message, "Delete or move what fills it, or have the VM's owner grow the disk."
