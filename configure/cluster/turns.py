"""Let one node at a time stop serving, while its peers hold the quorum and the VIP."""

from ...core.findings import Failure, Finding, Stage
from ..guests.guest import Guest, unhealthy
from ..guests.kube import Api
from ..guests.run import Run
from ..ssh.remote import File
from .render.keepalived import YIELD


def order(members: list[Guest], sick: list[Guest], vip: str) -> list[Guest]:
    """Nodes that are down anyway come first, and the VIP's holder last, so that it moves once."""
    return sorted(members, key=lambda guest: (guest not in sick, bool(guest.readings.host.holding(vip))))


async def healthy(guest: Guest, patience: float = 0) -> bool:
    return not await unhealthy([guest], api=True, patience=patience)


async def require_healthy(run: Run, peers: list[Guest], guest: Guest) -> None:
    if sick := [peer.hostname for peer in peers if not await healthy(peer, run.pace.recheck)]:
        message = f"Restarting {guest.hostname} would risk the quorum while {', '.join(sick)} is unhealthy."
        fix = "Mend that first, then run again. `omnia-guest status` shows what is wrong."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="quorum"))


async def yield_vip(run: Run, guest: Guest) -> None:
    """It keeps the VIP, and answers, until a peer has taken it."""

    async def moved() -> bool:
        return not await guest.holds(run.vip)

    await guest.remote.write(File(YIELD, ""))
    await run.until(guest, "a peer to take the VIP", moved)
    await run.until(guest, "the VIP", Api(guest.remote, run.vip, run.pace).require_ready)


async def stand_again(run: Run, guest: Guest) -> None:
    if not (run.options.dry_run or guest.remote.lost):
        await guest.remote.run("rm", "-f", YIELD)
