"""Causes in a guest's kernel settings, disks and folders."""

from ....core.text import MIB
from ...cluster.ours import SYSCTLS
from ..facts import Facts, Folder, NodeFacts
from ..survey import FOLDERS, PROGRAM_FOLDERS
from .rule import CONFIGURE, NODE, PODS, STEP, TRAFFIC, Seen, of_node, quote, said, seen

LEAST_FREE = 128 * MIB  # etcd takes 64 MiB at a time for its log, and keeps the next piece ready
LEAST_INODES = 500
# The kubelet asks its node's API server before it starts etcd again, and one with no etcd hangs for minutes.
_REVIVE = "`pkill -KILL -x kube-apiserver; systemctl restart kubelet`"


def _off(node: NodeFacts, key: str) -> Seen | None:
    found = node.machine.sysctls[key]
    if found.now == found.at_boot == "1":
        return None
    now = f"{key} is {found.now}" if found.now else f"The kernel module of {key} is not loaded"
    at_boot = f"{found.file} sets it to {found.at_boot}" if found.file else "no file sets it"
    return Seen(f"{now}, and {at_boot} at boot.", only=frozenset() if found.now == "1" else None)


@of_node(
    "forwarding-off",
    "IP forwarding, which pods need, is off now or after a reboot.",
    CONFIGURE,
    TRAFFIC,
    "ours",
)
def forwarding_off(facts: Facts, node: NodeFacts) -> Seen | None:
    return _off(node, SYSCTLS[0])


@of_node(
    "bridge-unfiltered",
    "Bridged packets skip netfilter, so a pod cannot reach a Service's pods on its own node.",
    CONFIGURE,
    TRAFFIC,
    "ours",
)
def bridge_unfiltered(facts: Facts, node: NodeFacts) -> Seen | None:
    return _off(node, SYSCTLS[1])


def mounts(node: NodeFacts, folders: tuple[str, ...] = FOLDERS) -> list[Folder]:
    return list({node.machine.folders[name].mount: node.machine.folders[name] for name in folders}.values())


def _anyone_said(node: NodeFacts, pattern: str) -> str:
    return next((quote(n, found) for n in ("etcd", "kubelet") if (found := said(node, n, pattern))), "")


@of_node(
    "disk-full",
    "A disk is full.",
    "Delete or move what fills {mount}, but nothing of etcd's. Or have the VM's owner grow the disk and "
    f"reboot it. Then run {_REVIVE} in the guest.",
    NODE | {"etcd-data-damaged", "disk-pressure", "images-missing"},
)
def disk_full(facts: Facts, node: NodeFacts) -> Seen | None:
    for each in mounts(node):
        no_inodes = each.free_inodes is not None and each.free_inodes < LEAST_INODES
        if each.free < LEAST_FREE or no_inodes:
            left = f"{each.free_inodes} inodes" if no_inodes else f"{each.free // MIB} MiB"
            return seen(
                f"{each.mount} has {left} free.{_anyone_said(node, 'no space left')}", mount=each.mount
            )
    return None


@of_node(
    "disk-pressure",
    "The kubelet finds a disk too full, so it evicts pods and admits none.",
    "Delete or move what fills the disk, or have the VM's owner grow it and reboot. The kubelet takes the "
    "taint off five minutes later, or at once after `systemctl restart kubelet` in the guest.",
    PODS | {"dns-unschedulable"},
)
def disk_pressure(facts: Facts, node: NodeFacts) -> Seen | None:
    taint = "node.kubernetes.io/disk-pressure:NoSchedule"
    if not (node.registration and taint in node.registration.taints):
        return None
    free = ", ".join(f"{each.mount} {each.free / each.size:.0%}" for each in mounts(node) if each.size)
    return seen(f"The Node has the taint {taint}. Free: {free}.")


@of_node(
    "read-only",
    "A folder that the control plane writes is on a read-only mount.",
    "If `dmesg` shows I/O errors, have the VM's owner mend its storage first. Then, in the guest, run "
    f"`mount -o remount,rw {{mount}}` and {_REVIVE}. Check /etc/fstab too.",
    NODE | {"etcd-data-damaged"},
)
def read_only(facts: Facts, node: NodeFacts) -> Seen | None:
    for each in mounts(node):
        if each.read_only:
            words = f"{each.mount} is mounted ro.{_anyone_said(node, 'read-only file system')}"
            return seen(words, mount=each.mount)
    return None


@of_node(
    "noexec",
    "The pod network's programs are on a mount that forbids running them.",
    "In the guest, run `mount -o remount,exec {mount}`, and take noexec off its line in /etc/fstab.",
    PODS | STEP | {"routes-stopped", "rules-flushed"},
)
def noexec(facts: Facts, node: NodeFacts) -> Seen | None:
    for each in mounts(node, PROGRAM_FOLDERS):
        if each.noexec:
            words = quote("kubelet", said(node, "kubelet", "/opt/cni/bin.*permission denied"))
            return seen(f"{each.mount} is mounted noexec.{words}", mount=each.mount)
    return None


@of_node(
    "etcd-folder-in-use",
    "/var/lib/etcd is not empty, and kubeadm starts no member there.",
    "In the guest, run `mv -t /var/tmp {paths}`.",
    STEP,
)
def etcd_folder_in_use(facts: Facts, node: NodeFacts) -> Seen | None:
    if node.started or not (names := node.machine.etcd_folder):
        return None
    return seen(f"It holds {', '.join(names[:10])}.", paths=[f"/var/lib/etcd/{name}" for name in names])
