"""Make a guest ready for kubeadm, without yet tying it to a cluster."""

from ..guest import Guest
from ..render import kubeadm, services
from ..run import Run

LOAD_IMAGES = "/usr/local/sbin/omnia-guest-load-images"


async def prepare(run: Run, guest: Guest) -> None:
    if settings := run.tuning.service:
        await run.install(guest, "tune the services", "services", services.files(settings), services.ACTIVATE)
    await run.change(guest, "load the bundled images", lambda: guest.remote.run(LOAD_IMAGES))
    await run.install(guest, "write kubeadm's patches", "patches", kubeadm.patches(run))
