"""The names under which workers pull the bundled images. Pure."""

from ...core.images.image_names import Reference as Reference
from ...profiles.guest import GuestManifest

# Every other bundled image may be needed on a worker.
CONTROL_PLANE_ONLY = (
    "coredns",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "probe",
)


def for_workers(manifest: GuestManifest, key: str, repository: str | None) -> str:
    """The name under which workers pull a bundled image. One that the build added keeps its own."""
    name, prefix = manifest.images[key], f"{manifest.image_repository}/"
    if repository and key not in CONTROL_PLANE_ONLY and name.startswith(prefix):
        return f"{repository}/{name.removeprefix(prefix)}"
    return name
