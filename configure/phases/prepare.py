"""Make a guest ready for kubeadm, without yet tying it to a cluster."""

from collections.abc import Mapping

from ..cluster.render import kubeadm
from ..guests.guest import Guest
from ..guests.run import Run
from ..images import registry
from ..ssh.remote import File

ACTIVATE_SERVICES = (("systemctl", "daemon-reload"), ("systemctl", "try-restart", "containerd", "kubelet"))


def service_files(settings: Mapping[str, str]) -> list[File]:
    text = "[Service]\n" + "".join(f"{key}={value}\n" for key, value in settings.items())
    return [
        File(f"/etc/systemd/system/{unit}.service.d/50-omnia-guest-tuning.conf", text)
        for unit in ("containerd", "kubelet")
    ]


LOAD_IMAGES = "/usr/local/sbin/omnia-guest-load-images"
# The loader of earlier disks takes a pinned image for a whole one.
_UNPIN_IF_PARTIAL = """\
export CONTAINERD_NAMESPACE=k8s.io
if systemctl is-active --quiet containerd && [ "$(ctr images list --quiet "name==$1")" ]; then
    [ "$(ctr images check --quiet "name==$1")" ] || ctr images label "$1" io.cri-containerd.pinned=
fi
"""


async def load_images(guest: Guest) -> None:
    pause = guest.manifest.images["pause"]
    await guest.remote.run("sh", "-ec", _UNPIN_IF_PARTIAL + LOAD_IMAGES, "sh", pause)


async def prepare(run: Run, guest: Guest) -> None:
    if settings := run.tuning.service:
        await run.install(guest, "tune the services", "services", service_files(settings), ACTIVATE_SERVICES)
    await run.change(guest, "load the bundled images", lambda: load_images(guest))
    await run.install(guest, "write kubeadm's patches", "patches", kubeadm.patches(run))
    if (oidc := run.site.cluster.oidc) and oidc.ca:
        authority = File(kubeadm.OIDC_CA, registry.authority(oidc.ca, "cluster.oidc"))
        await run.install(guest, "write the OIDC issuer's CA", "oidc", [authority])
