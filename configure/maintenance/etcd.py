"""`etcd snapshot` and `etcd restore`: the way back from a lost quorum.

A restore makes a new etcd cluster on the nodes that are left. Re-created VMs join it afterwards, by
`configure --replace`. Running it again is safe.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...core import documents
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import register
from ..checks.session import session
from ..cluster import access, hardening, kubeadm, skew, snapshots, tokens
from ..cluster.kubeadm import SHARED, install_keys
from ..cluster.render import kubeadm as config
from ..cluster.snapshots import Keys, default_path, save
from ..guests import gather, streams
from ..guests.guest import Guest, at_once, unhealthy
from ..guests.kube import Unanswered
from ..guests.run import Run
from ..onguest.maintain import end_control_plane
from ..phases.initialise import initialise
from ..phases.prepare import prepare


def require_free(out: Path) -> None:
    for path in (out, snapshots.keys_beside(out)):
        if path.exists():
            fix = "Choose a new name: a snapshot is never overwritten."
            raise Failure(Finding(Stage.INPUT, f"{path} exists.", fix, field="--out", file=str(path)))


async def take_snapshot(run: Run, out: Path | None) -> None:
    async with session(run):
        await _from_best_member(run, out or default_path(run))


async def list_scheduled(run: Run) -> None:
    async with session(run):
        if run.guests:
            access.excuse(run, lambda finding: finding.stage is not Stage.INPUT)
        run.report.more["snapshots"] = [
            s.model_dump(mode="json") for s in await snapshots.scheduled(run.guests)
        ]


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


_DATA = "/var/lib/etcd"
_CA = "/etc/kubernetes/pki/ca.crt"
_SWAP = f"""\
set -e
mkdir -p -m 700 {_DATA} "$2"
[ ! -e {_DATA}/member ] || mv {_DATA}/member "$2"
mv "$1/member" {_DATA}/member
sync --file-system {_DATA}
"""


@dataclass(frozen=True)
class Request:
    snapshot: Path
    keys: Path | None = None  # left out: the file beside the snapshot, if it is there
    lost: Sequence[str] = ()
    overwrite: bool = False
    scheduled: bool = False  # `snapshot` is the name of one that a node holds


async def restore(run: Run, request: Request) -> None:
    if not request.scheduled:
        snapshots.require_whole(request.snapshot)
    keys = _read_keys(request)
    async with session(run, lock=not run.options.dry_run):
        await _require_accounted_for(run, request.lost)
        if request.scheduled:
            request = replace(request, snapshot=await snapshots.fetch_scheduled(run, str(request.snapshot)))
            snapshots.require_whole(request.snapshot)
        members = [guest for guest in run.guests if guest.joined]
        # With none left, one node is founded again: the same one, if an earlier try was cut short.
        targets = members or [max(run.guests, key=lambda guest: bool(guest.claim and guest.claim.founder))]
        is_of = partial(snapshots.is_of, request.snapshot)
        _require_fit(request.snapshot, keys, targets, snapshots.cluster_settings(run, targets[0]), is_of)
        if not request.overwrite and await unhealthy(targets) != targets:
            message = "etcd has its quorum, and a restore would discard all that was written since"
            raise _refusal(f"{message} the snapshot.", "Add --overwrite if that is meant.", "--overwrite")
        if members:
            await _replace_data(run, request.snapshot, members)
        else:
            assert keys
            await _found_again(run, request.snapshot, keys, targets[0])
        restored = [guest.hostname for guest in targets]
        to_replace = [node.hostname for node in run.site.nodes if node.hostname not in restored]
        run.report.more |= {"restored": restored, "to_replace": to_replace}


def _read_keys(request: Request) -> Keys | None:
    path = request.keys or snapshots.keys_beside(request.snapshot)
    if not (request.keys or path.exists()):
        return None
    keys = documents.load_json(path, Keys, stage=Stage.INPUT)
    if missing := [name for name in SHARED if not keys.files.get(name)]:
        raise _refusal(
            f"{path} lacks {', '.join(missing)}.", "Use the file that `etcd snapshot` wrote.", "--keys"
        )
    register(keys.files[config.ENCRYPTION])
    return keys


async def _require_accounted_for(run: Run, lost: Sequence[str]) -> None:
    """Old members that came back would form a second cluster on the same VIP."""
    named = {name.lower() for name in lost}
    known = {name: node.hostname for node in run.site.nodes for name in (node.hostname, str(node.address))}
    if unknown := sorted(named - known.keys()):
        fix = f"Name one of: {', '.join(node.hostname for node in run.site.nodes)}."
        raise _refusal(f"--lost {unknown[0]} is not a node of the site.", fix, "--lost")
    given_up = {known[name] for name in named}
    if run.guests:
        access.excuse(run, lambda finding: finding.stage is Stage.REACHABILITY and finding.node in given_up)
    absent = [each for each in run.report.errors if each.stage is Stage.REACHABILITY]
    if absent and run.guests:
        message = (
            "A restore needs every node, as one that came back with its old data would split the cluster."
        )
        flags = " ".join(f"--lost {each.node}" for each in absent)
        run.report.warn(
            Stage.REACHABILITY, message, f"If their owner will never start them again, add {flags}."
        )
    run.stop_on_errors()
    if len(run.guests) < len(run.site.nodes) and not run.options.dry_run:
        await gather.lock(run, {guest.node: guest.remote for guest in run.guests})


def _require_fit(
    snapshot: Path, keys: Keys | None, targets: list[Guest], now: dict[str, str], is_of: Callable[[str], bool]
) -> None:
    """Pure. `now` has the site's fixed settings, and `is_of` says whether a CA is the snapshot's."""
    if not (targets[0].joined or keys):
        fix = f"Give --keys: `etcd snapshot` wrote it as {snapshots.keys_beside(snapshot).name}."
        raise _refusal("No node holds the cluster's keys any more.", fix, "--keys")
    held = [g.kubernetes.certificates.get("ca.crt", "") for g in targets if g.kubernetes.ever_started]
    if not all(map(is_of, held)) or (keys and not is_of(keys.files[_CA])):
        message = f"{snapshot} is of another cluster than the nodes or the keys."
        raise _refusal(message, "Use a snapshot of this cluster, with its own keys.", "snapshot")
    if keys:
        if changed := [f"{key} {value}" for key, value in keys.settings.items() if now.get(key) != value]:
            message = f"The snapshot's cluster had {', '.join(changed)}."
            raise _refusal(message, "Set that in the site again.", "snapshot")
        taken = skew.minor(keys.kubernetes_version)
        for guest in targets:
            if skew.minor(version := guest.manifest.kubernetes_version) - taken not in (0, 1):
                message = f"It is of Kubernetes {keys.kubernetes_version}; {guest.hostname} has {version}."
                fix = f"Use another snapshot, or VMs of a release made with {skew.build_setting(taken)}."
                raise _refusal(message, fix, "kubernetes_version")


def _refusal(message: str, fix: str, field: str) -> Failure:
    return Failure(Finding(Stage.INPUT, f"{message} Nothing was changed.", fix, field=field))


async def _found_again(run: Run, snapshot: Path, keys: Keys, guest: Guest) -> None:
    async def take_keys() -> None:
        await install_keys(run, guest, keys.files, founder=True)
        await guest.remote.write(config.init_config(run, guest, tokens.new_token()))
        await kubeadm.phases(guest, "init", "certs all", "kubeconfig all")

    await prepare(run, guest)
    if keys.hardened and run.site.cluster.hardening is None:  # otherwise `initialise` goes by the site
        await hardening.install(run, guest)
    if not guest.kubernetes.ever_started:
        await run.change(guest, "take the cluster's keys", take_keys)
    await _replace_data(run, snapshot, [guest])
    if run.options.dry_run:
        await run.change(guest, "start the control plane", guest.look_again)
    else:
        await guest.look_again()  # With etcd's data in place, the first node's steps keep the keys.
        await initialise(run, guest)


async def _replace_data(run: Run, snapshot: Path, guests: list[Guest]) -> None:
    """Every node has the new data ready before any is stopped, and all stop before any starts."""
    peers = ",".join(f"{guest.name}=https://{guest.address}:2380" for guest in guests)
    token, now = secrets.token_hex(8), time.time()  # a new cluster id, which old members cannot join
    aside = f"/var/lib/omnia-guest/etcd-before-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(now))}"
    folders: dict[Guest, str] = {}

    async def unpack(guest: Guest) -> None:
        there = folders[guest] = await stack.enter_async_context(snapshots.workspace(guest))
        with snapshot.open("rb") as file:
            await streams.upload(guest, ("dd", f"of={there}/snapshot.db", "bs=1M", "status=none"), file)
        # Clients must never see the revision go back, even over several restores, so it jumps to
        # the time in milliseconds. Marking it compacted makes every watcher list again.
        bump = max(int(now * 1000) - (await snapshots.inspect(guest, f"{there}/snapshot.db"))["revision"], 1)
        await guest.remote.run(
            *("etcdutl", "snapshot", "restore", f"{there}/snapshot.db", f"--data-dir={there}/data"),
            *(f"--name={guest.name}", f"--initial-advertise-peer-urls=https://{guest.address}:2380"),
            *(f"--initial-cluster={peers}", f"--initial-cluster-token={token}"),
            *(f"--bump-revision={bump}", "--mark-compacted"),
        )

    async def stop(guest: Guest) -> None:
        await guest.remote.run("systemctl", "stop", "kubelet")
        await guest.remote.call(end_control_plane, run.pace.request)

    async def swap(guest: Guest) -> None:
        await guest.remote.run("sh", "-c", _SWAP, "sh", f"{folders[guest]}/data", aside)

    async def start(guest: Guest) -> None:
        await guest.remote.run("systemctl", "start", "kubelet")
        await run.until(guest, "the API server", guest.api.require_ready)

    async with AsyncExitStack() as stack:
        for what, action, nodes in (
            ("unpack the snapshot", unpack, guests),
            ("stop its control plane", stop, guests),
            (f"put the snapshot in place, and any old data in {aside}", swap, guests),
            ("start its control plane", start, [guest for guest in guests if guest.joined]),
        ):
            await at_once(run.change(guest, what, partial(action, guest)) for guest in nodes)
