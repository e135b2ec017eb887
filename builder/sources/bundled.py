"""The names of the Kubernetes programs and images that a disk holds."""

from collections.abc import Collection

# Reserved never to resolve, so a missing image is an error and never someone else's code.
REPOSITORY = "images.omnia-guest.invalid"
SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
KEYS = (*SERVERS, "etcd", "coredns", "pause", "probe")

NODE_PROGRAMS = ("kubeadm", "kubectl", "kubelet")
PROGRAMS = (*NODE_PROGRAMS, *SERVERS)
HELM_PACKAGE = "kubernetes-helm"  # a lock from an older release has none
ARCHIVE = "kubernetes-archive"  # its name among the lock's programs


def needed(replaced: Collection[str]) -> list[str]:
    """A server whose image is replaced needs no program."""
    return [name for name in PROGRAMS if name in NODE_PROGRAMS or name not in replaced]
