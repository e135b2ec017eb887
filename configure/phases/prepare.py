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


async def prepare(run: Run, guest: Guest) -> None:
    if settings := run.tuning.service:
        await run.install(guest, "tune the services", "services", service_files(settings), ACTIVATE_SERVICES)
    await run.change(guest, "load the bundled images", lambda: guest.remote.run(LOAD_IMAGES))
    await run.install(guest, "write kubeadm's patches", "patches", kubeadm.patches(run))
    if (oidc := run.site.cluster.oidc) and oidc.ca:
        authority = File(kubeadm.OIDC_CA, registry.authority(oidc.ca, "cluster.oidc"))
        await run.install(guest, "write the OIDC issuer's CA", "oidc", [authority])
