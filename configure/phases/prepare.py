"""Make a guest ready for kubeadm, without yet tying it to a cluster."""

from ..guest import Guest
from ..render import kubeadm
from ..run import Run

LOAD_IMAGES = "/usr/local/sbin/omnia-guest-load-images"


async def prepare(run: Run, guest: Guest) -> None:
    await run.change(guest, "load the bundled images", lambda: guest.remote.run(LOAD_IMAGES))
    await run.install(guest, "write kubeadm's patches", "patches", kubeadm.patches(run))
