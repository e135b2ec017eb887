"""Record how far each node got, and take away what joining needed."""

from functools import partial

from ..cluster import hardening, kubeadm, tokens
from ..cluster.decide import HOSTNAME_NOTE
from ..cluster.ours import OMNIA_MARKER
from ..cluster.render.kubeadm import CONFIG
from ..guests.guest import Guest, at_once
from ..guests.run import Run
from ..ssh.remote import File


async def note_hostname(guest: Guest) -> None:
    """So that `--remove` knows a node by that name once the site no longer does."""
    note = {"metadata": {"annotations": {HOSTNAME_NOTE: guest.hostname}}}
    await kubeadm.retried(guest, partial(guest.api.patch, f"/api/v1/nodes/{guest.name}", note))


async def mark_joined(run: Run, guest: Guest) -> None:
    async def mark() -> None:
        await note_hostname(guest)
        await record_joined(run, guest, guest.kubernetes.hardened, File(OMNIA_MARKER, ""))

    await run.change(guest, "record that it has joined", mark)


async def record_joined(run: Run, guest: Guest, hardened: bool, *markers: File) -> None:
    await guest.remote.run("rm", "-f", CONFIG, "/etc/kubernetes/bootstrap-kubelet.conf")
    if hardened:
        await hardening.close_files(guest)
    # kubeadm does not flush what it writes, and our record must not outlive that in a power cut.
    await guest.remote.run("sync", "--file-system", "/etc/kubernetes")
    for marker in markers:
        await guest.remote.write(marker)
    await _advance(run, guest, "joined")


async def finish(run: Run, pilot: Guest) -> None:
    async def remove_tokens() -> None:
        await at_once(pilot.api.delete(path) for path in await tokens.ours(pilot))

    if any(not guest.configured for guest in run.guests) or await tokens.ours(pilot):
        await run.change(pilot, "remove the join tokens", partial(kubeadm.retried, pilot, remove_tokens))
    for guest in run.guests:
        if not guest.configured:
            await run.change(
                guest, "record that it is configured", partial(_advance, run, guest, "configured")
            )


async def _advance(run: Run, guest: Guest, stage: str) -> None:
    claim = guest.kubernetes.read_claim()
    assert claim
    await run.stake(guest, claim.model_copy(update={"stage": stage}))
