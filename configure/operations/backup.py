"""`etcd snapshot`: choose the member to save, also when the quorum is lost."""

from contextlib import suppress
from pathlib import Path

from ...core.findings import Failure, Finding, Stage
from ..guest import Guest, at_once, unhealthy
from ..kube import Unanswered
from ..run import Run
from ..session import session
from . import access, snapshot_files
from .snapshots import default_path, save


def require_free(out: Path) -> None:
    for path in (out, snapshot_files.keys_beside(out)):
        if path.exists():
            fix = "Choose a new name: a snapshot is never overwritten."
            raise Failure(Finding(Stage.INPUT, f"{path} exists.", fix, field="--out", file=str(path)))


async def take(run: Run, out: Path | None) -> None:
    async with session(run):
        await _from_best_member(run, out or default_path(run))


async def _from_best_member(run: Run, out: Path) -> None:
    members = access.any_members(run)
    sick = await unhealthy(members)
    if healthy := [guest for guest in members if guest not in sick]:
        await save(run, healthy[0], out)
        return
    indexes = dict(zip(members, await at_once(map(_raft_index, members)), strict=True))
    source = max(members, key=lambda guest: indexes[guest])
    await save(run, source, out, serving=indexes[source] > 0)
    message = "No etcd member is healthy. This is what one member holds, which may lack the last writes."
    fix = "If the quorum is lost for good, `omnia-guest etcd restore` brings the cluster back from this file."
    run.report.warn(Stage.APPLICATION, message, fix, node=source.hostname, field="quorum")


async def _raft_index(guest: Guest) -> int:
    with suppress(Unanswered):
        return (await guest.etcd.status()).raft_index
    return 0
