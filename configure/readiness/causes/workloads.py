"""Causes in the cluster's own objects, and in what its tenants did to scheduling and admission."""

import re

from ...cluster.ours import OBJECTS
from ...cluster.render.probe import NAMESPACE
from ...guests.kube import CONTROL_PLANE
from ..facts import Facts, NodeFacts
from .rule import CONFIGURE, PODS, STEP, Seen, of_cluster, of_node, quote, said, seen

_WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"


def lost_workloads(facts: Facts) -> dict[str, list[str]]:
    """By workload, the objects that it lacks."""
    if not (facts.cluster and any(node.configured for node in facts.nodes)):
        return {}
    wanted = [name for name in OBJECTS if name != "kube-proxy" or facts.own_proxy]
    lost = {name: [each for each in OBJECTS[name] if each in facts.cluster.absent] for name in wanted}
    return {name: objects for name, objects in lost.items() if objects}


@of_cluster(
    "objects-deleted",
    "Objects of CoreDNS, kube-proxy, kubeadm or the probe were deleted.",
    CONFIGURE,
    PODS,
    "ours",
)
def objects_deleted(facts: Facts) -> Seen | None:
    lost = [each for objects in lost_workloads(facts).values() for each in objects]
    return seen(f"There is no {', '.join(lost)}.") if lost else None


@of_cluster("dns-scaled-down", "CoreDNS is scaled to no pods.", CONFIGURE, {"service_dns"}, "ours")
def dns_scaled_down(facts: Facts) -> Seen | None:
    return (
        seen("Its Deployment has 0 replicas.") if facts.cluster and facts.cluster.dns_replicas == 0 else None
    )


@of_cluster(
    "corefile",
    "CoreDNS refuses its Corefile, or finds that it forwards to itself.",
    "Correct the ConfigMap coredns in kube-system; a loop may also come from network.dns. Or run "
    "`kubectl -n kube-system delete configmap coredns`, then `omnia-guest configure`, which writes it anew.",
    {"service_dns"},
    "explaining",
)
def corefile(facts: Facts) -> Seen | None:
    found = (said(node, "coredns", r"Corefile:\d+|^(\[FATAL\] )?plugin/\w+: ") for node in facts.nodes)
    return next((seen(quote("coredns", each)) for each in found if each), None)


def _foreign_taints(node: NodeFacts) -> list[str]:
    """Kubernetes takes its own off again."""
    taints = node.registration.taints if node.registration else []
    usual = ("node.kubernetes.io/", f"{CONTROL_PLANE}:NoSchedule")
    return [
        taint for taint in taints if not taint.startswith(usual) and not taint.endswith("PreferNoSchedule")
    ]


@of_node(
    "tainted",
    "The node has a taint that keeps CoreDNS and the probe off it.",
    "Run `kubectl taint node {name} {taints}`.",
    PODS | {"dns-unschedulable"},
    "explaining",
)
def tainted(facts: Facts, node: NodeFacts) -> Seen | None:
    taints = _foreign_taints(node)
    if taints and (facts.failed("probe_pod", node=node) or (facts.cluster and facts.cluster.unscheduled)):
        return seen(f"It has {', '.join(taints)}.", name=node.name, taints=[f"{each}-" for each in taints])
    return None


@of_cluster(
    "dns-unschedulable",
    "CoreDNS has no node to run on, as they are cordoned.",
    "When the work on them is done, run `kubectl uncordon {names}`.",
    {"service_dns"},
    "explaining",
)
def dns_unschedulable(facts: Facts) -> Seen | None:
    taint = "node.kubernetes.io/unschedulable:NoSchedule"
    names = [node.name for node in facts.nodes if node.registration and taint in node.registration.taints]
    words = next(iter(facts.cluster.unscheduled.values()), None) if facts.cluster else None
    if not words or len(names) < len(facts.members):
        return None
    return seen(f"\nThe scheduler says: {words}", names=names)


def _refused(facts: Facts, pattern: str) -> re.Match[str] | None:
    return re.search(pattern, facts.cluster.admission or "") if facts.cluster else None


@of_cluster(
    "webhook-down",
    "An admission webhook does not answer, so no pod can be created.",
    f"Bring the service of {{webhook}} back. If that needs a new pod, first delete its configuration, which "
    f"`kubectl get {_WEBHOOKS} -o custom-columns=:.kind,:.metadata.name,:.webhooks..name` names.",
    PODS | STEP | {"static_pods"},
)
def webhook_down(facts: Facts) -> Seen | None:
    found = _refused(facts, r'failed calling webhook "([^"]+)"')
    return found and seen(quote("The API server", found), webhook=found[1])


@of_cluster(
    "quota",
    "A ResourceQuota leaves no room for the probe's pods.",
    f"Run `kubectl -n {NAMESPACE} delete resourcequota {{quota}}`, then "
    f"`kubectl -n {NAMESPACE} rollout restart daemonset probe`.",
    PODS,
    "explaining",
)
def quota(facts: Facts) -> Seen | None:
    found = _refused(facts, r"(?:exceeded|failed) quota: ([^\s,:]+)")
    return (
        found and seen(quote("The API server", found), quota=found[1]) if facts.failed("probe_pod") else None
    )


@of_cluster(
    "policy-denies",
    "An admission policy refuses the probe's pods.",
    f"Exempt the namespace {NAMESPACE} from the policy that it names. Then run "
    f"`kubectl -n {NAMESPACE} rollout restart daemonset probe`.",
    PODS | {"static_pods"},
    "explaining",
)
def policy_denies(facts: Facts) -> Seen | None:
    found = _refused(facts, r"denied (the )?request|violates PodSecurity")
    return found and seen(quote("The API server", found)) if facts.failed("probe_pod") else None


@of_cluster(
    "admin-unbound",
    "admin.conf has lost its rights: the ClusterRoleBinding kubeadm:cluster-admins is gone or changed.",
    "On {pilot}, run `kubeadm init phase kubeconfig super-admin --kubeconfig-dir /run/rescue "
    "--kubernetes-version {version} --apiserver-advertise-address {address}`, then `kubectl --kubeconfig "
    "/run/rescue/super-admin.conf create clusterrolebinding omnia-guest:admins --clusterrole cluster-admin "
    "--group kubeadm:cluster-admins`, then `rm -r /run/rescue`.",
    STEP | {"membership", "kube-apiserver"},
)
def admin_unbound(facts: Facts) -> Seen | None:
    if not (facts.cluster and (words := facts.cluster.refusal)):
        return None
    pilot = next(node for node in facts.nodes if node.hostname == facts.cluster.pilot)
    return seen(f"\n{words}", pilot=pilot.hostname, version=pilot.version, address=pilot.address)
