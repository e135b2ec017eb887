"""What a cause is: a pure rule over the facts, the failures that it accounts for, and the way out."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ....core.findings import Owner
from ..facts import Facts, NodeFacts

# Sets of failed checks, by their fields. A step is one of `configure`'s.
STEP = frozenset({"command", "timeout", "install", "write"})
TRAFFIC = frozenset({"service_dns", "pod_traffic"})
VIP = frozenset({"vip_owner", "vip_answers"})
PODS = TRAFFIC | {"probe_pod"}
PROGRAMS = frozenset({"static_pods", "kube-controller-manager", "kube-scheduler"})
API = PROGRAMS | VIP | TRAFFIC | {"readyz", "kube-apiserver", "membership"}
ETCD = API | PODS | {"etcd", "etcd_health", "etcd_leader", "etcd_members", "quorum", "node_ready"}
NODE = ETCD | STEP | {"services"}
# These fail on healthy nodes too, when one is sick.
SPREADING = TRAFFIC | VIP | {"ports"}
SYMPTOMS = NODE | {"ports", "sudo"}

REJOIN = (
    "Run `kubeadm reset --force` in that guest, or have its owner re-create the VM. "
    "Then run `omnia-guest configure --replace {node}`."
)
LOOK_FURTHER = (
    "Just after a reboot, try `omnia-guest status --wait 300`. Otherwise go by what was seen; "
    "`omnia-guest support-bundle` collects the logs. Nothing was restarted."
)
CONFIGURE = "Run `omnia-guest configure`, which puts it back."


@dataclass(frozen=True)
class Seen:
    words: str  # what was read, in the component's own words where it has any
    values: Mapping[str, str] = field(default_factory=dict)  # for the fix
    owner: Owner = Owner.CLUSTER_ADMINISTRATOR
    mended: bool = False  # by `configure`, this time
    only: frozenset[str] | None = None  # all that it accounts for, this time


def seen(words: str, **values: str | Iterable[str]) -> Seen:
    """The values come from a guest and go into commands, so each is quoted."""
    return Seen(words, {k: shlex.join([v] if isinstance(v, str) else v) for k, v in values.items()})


_Kind = Literal["standing", "ours", "explaining"]
_Rule = Callable[[Facts], Iterable[tuple[str | None, Seen]]]  # by hostname, or None for the cluster


@dataclass(frozen=True)
class Cause:
    name: str
    summary: str
    fix: str
    explains: frozenset[str]  # failed checks, and other causes that follow from this one
    rule: _Rule
    standing: bool = False  # a fault even while every check passes; found with no look at the logs
    mended: bool = False  # by `configure`


def _cause(name: str, summary: str, fix: str, explains: Iterable[str], rule: _Rule, kind: _Kind) -> Cause:
    return Cause(name, summary, fix, frozenset(explains), rule, kind != "explaining", kind == "ours")


def of_node(
    name: str, summary: str, fix: str, explains: Iterable[str], kind: _Kind = "standing"
) -> Callable[[Callable[[Facts, NodeFacts], Seen | None]], Cause]:
    """`kind` is "standing", "ours" if `configure` also mends it, or "explaining" if it needs a failure."""

    def declare(rule: Callable[[Facts, NodeFacts], Seen | None]) -> Cause:
        def each(facts: Facts) -> list[tuple[str | None, Seen]]:
            return [(node.hostname, found) for node in facts.nodes if (found := rule(facts, node))]

        return _cause(name, summary, fix, explains, each, kind)

    return declare


def of_cluster(
    name: str, summary: str, fix: str, explains: Iterable[str], kind: _Kind = "standing"
) -> Callable[[Callable[[Facts], Seen | None]], Cause]:
    def declare(rule: Callable[[Facts], Seen | None]) -> Cause:
        def once(facts: Facts) -> list[tuple[str | None, Seen]]:
            return [(None, found)] if (found := rule(facts)) else []

        return _cause(name, summary, fix, explains, once, kind)

    return declare


def said(node: NodeFacts, program: str, pattern: str) -> re.Match[str] | None:
    """In the last line that has it, of a service's recent errors or of a stopped pod's log."""
    if not node.depth:
        return None
    pod = node.depth.pods.get(program)
    lines = pod.lines if pod else node.depth.complaints.get(program, [])
    return next(filter(None, (re.search(pattern, line) for line in reversed(lines))), None)


def quote(program: str, found: re.Match[str] | None) -> str:
    return f"\n{program} says: {found.string[:700]}" if found else ""
