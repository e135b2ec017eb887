"""Let a node take part in holding the VIP."""

from ..guest import Guest
from ..render import keepalived
from ..run import Run


async def hold_vip(run: Run, guest: Guest) -> None:
    peers = [peer.address for peer in run.guests if peer is not guest]
    files = keepalived.files(run.vip, guest.address, guest.nic.interface, peers, run.pace)
    await run.install(guest, "set up keepalived for the VIP", "keepalived", files, keepalived.ACTIVATE)
