"""Causes in the kubelet, and in the files from which it runs the control plane."""

from ...cluster import ours
from ...cluster.kubeadm import SHARED
from ...onguest.kube import KUBELET_CLIENT, KUBERNETES, PKI
from ...onguest.pods import COMPONENTS
from ..facts import Facts, NodeFacts
from .rule import CONFIGURE, NODE, PODS, PROGRAMS, STEP, Seen, of_node, quote, said, seen

_MANIFESTS = f"{KUBERNETES}/manifests"
_WRITTEN_ANEW = (
    "Correct it, or run `rm {path}` in the guest and then `omnia-guest configure`, which writes it anew."
)
AUTHORITIES = ("ca.crt", "etcd/ca.crt", "front-proxy-ca.crt")


def lost_files(node: NodeFacts) -> list[str]:
    lost = [*node.machine.absent, *(path for path in node.machine.empty if path != ours.OMNIA_MARKER)]
    # On an empty folder, kubeadm's manifest would found a second etcd cluster.
    return [path for path in lost if node.etcd_data or path not in ours.BY_PHASE["etcd local"]]


@of_node(
    "files-missing",
    "Files of the control plane are missing or empty.",
    CONFIGURE,
    NODE | {"service-stopped", "certificate-unreadable", "kubelet-settings", "manifest-invalid"},
    "ours",
)
def files_missing(facts: Facts, node: NodeFacts) -> Seen | None:
    lost = lost_files(node)
    return seen(f"{', '.join(lost[:8])}{', and more' * (len(lost) > 8)}.") if lost else None


@of_node("certificate-unreadable", "A certificate cannot be read.", _WRITTEN_ANEW, NODE)
def certificate_unreadable(facts: Facts, node: NodeFacts) -> Seen | None:
    named = (f"{KUBERNETES if name.endswith('.conf') else PKI}/{name}" for name in node.unreadable)
    made = [*SHARED, *(path for paths in ours.BY_PHASE.values() for path in paths)]
    paths = [path for path in named if path in made]
    return seen(f"Not a certificate: {', '.join(paths)}.", path=paths) if node.joined and paths else None


@of_node(
    "certificates-ended",
    "The control plane's certificates have ended.",
    "Run `omnia-guest certs renew`.",
    NODE,
)
def certificates_ended(facts: Facts, node: NodeFacts) -> Seen | None:
    ended = {name: day for name, day in node.ended.items() if name != KUBELET_CLIENT.name}
    if not (node.joined and ended) or ended.keys() & {*AUTHORITIES}:  # `certs check` speaks of a CA
        return None
    return seen(f"Since {min(ended.values())}: {', '.join(ended)}.")


@of_node(
    "kubelet-certificate-ended",
    "The kubelet's own certificate has ended, and it cannot renew one that has.",
    "Run `omnia-guest certs renew`. To replace the VM also mends it.",
    NODE,
)
def kubelet_certificate_ended(facts: Facts, node: NodeFacts) -> Seen | None:
    if not (node.joined and (day := node.ended.get(KUBELET_CLIENT.name))):
        return None
    return seen(f"{KUBELET_CLIENT} ended on {day}.{quote('kubelet', said(node, 'kubelet', 'expired'))}")


@of_node("kubelet-settings", "The kubelet refuses its configuration.", _WRITTEN_ANEW, NODE, "explaining")
def kubelet_settings(facts: Facts, node: NodeFacts) -> Seen | None:
    found = said(node, "kubelet", "failed to (load [Kk]ubelet config|validate kubelet config)")
    return found and seen(quote("kubelet", found), path=ours.BY_PHASE["kubelet-start"][0])


@of_node(
    "kubelet-flag",
    "The kubelet refuses one of its flags.",
    "Take the flag out of /etc/default/kubelet or /var/lib/kubelet/kubeadm-flags.env, and out of "
    "cluster.extra_args.kubelet if it is there. Then run `systemctl restart kubelet` in the guest.",
    NODE,
    "explaining",
)
def kubelet_flag(facts: Facts, node: NodeFacts) -> Seen | None:
    found = said(node, "kubelet", "failed to parse kubelet flag")
    return found and seen(quote("kubelet", found))


@of_node(
    "manifest-copy",
    "Two files in the manifests' folder define one pod. The kubelet reads both, whatever their endings.",
    "In the guest, run `mv -t /var/tmp {paths}` and `systemctl restart kubelet`.",
    NODE | {"program-flag"},
)
def manifest_copy(facts: Facts, node: NodeFacts) -> Seen | None:
    manifests = node.machine.manifests
    copies = [name for name, pod in manifests.items() if pod in COMPONENTS and name != f"{pod}.yaml"]
    paths = [f"{_MANIFESTS}/{name}" for name in copies]
    return seen(f"It has {', '.join(paths)}.", paths=paths) if paths else None


@of_node(
    "manifest-invalid", "The kubelet cannot read a static pod's manifest.", _WRITTEN_ANEW, NODE, "explaining"
)
def manifest_invalid(facts: Facts, node: NodeFacts) -> Seen | None:
    # Not its word on a watch event, which it also says of a file that is still being written.
    found = said(
        node,
        "kubelet",
        rf"Could not process manifest.*{_MANIFESTS}/({'|'.join(COMPONENTS)})\.yaml: couldn't parse",
    )
    return found and seen(quote("kubelet", found), path=f"{_MANIFESTS}/{found[1]}.yaml")


@of_node(
    "program-flag",
    "A control-plane program refuses one of its flags.",
    f"Take it out of cluster.extra_args, if it is there. Otherwise it is in {{path}}. {_WRITTEN_ANEW}",
    NODE,
    "explaining",
)
def program_flag(facts: Facts, node: NodeFacts) -> Seen | None:
    for name in COMPONENTS:
        if found := said(
            node, name, r"unknown flag|flag provided but not defined|invalid (argument|value) \""
        ):
            return seen(quote(name, found), path=f"{_MANIFESTS}/{name}.yaml")
    return None


@of_node(
    "port-taken",
    "Another program listens on a port of the control plane.",
    "In the guest, stop that program for good: `systemctl status {process}` names its unit. Then run "
    "`systemctl restart kubelet`.",
    NODE,
    "explaining",
)
def port_taken(facts: Facts, node: NodeFacts) -> Seen | None:
    for name in (*COMPONENTS, "kubelet"):
        found = said(node, name, r":(\d+): bind: address already in use")
        program, _, pid = (node.depth.listeners.get(found[1], "") if found and node.depth else "").rpartition(
            " "
        )
        if found and program and program != name[:15]:
            return seen(f"{program}, process {pid}, has port {found[1]}.{quote(name, found)}", process=pid)
    return None


@of_node(
    "node-deleted",
    "The node's object was deleted, and a running kubelet never registers again.",
    CONFIGURE,
    PODS | PROGRAMS | STEP | {"membership", "node_ready"},
    "ours",
)
def node_deleted(facts: Facts, node: NodeFacts) -> Seen | None:
    known = facts.cluster and not facts.cluster.refusal
    return seen(f"There is no Node {node.name}.") if known and node.joined and not node.registration else None


@of_node(
    "node-unmarked",
    "The node lacks the control plane's label, so it passes for a worker.",
    CONFIGURE,
    PODS | {"membership", "node_ready", "subnet-moved"},
    "ours",
)
def node_unmarked(facts: Facts, node: NodeFacts) -> Seen | None:
    if node.joined and node.registration and not node.registration.control_plane:
        return seen(f"The Node {node.name} has no label node-role.kubernetes.io/control-plane.")
    return None
