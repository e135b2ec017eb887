"""Save etcd's data to the administrator's machine, with the cluster's keys, and verify it at both ends."""

import hashlib
import json
import mmap
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from ...core import files
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ..guests import streams
from ..guests.guest import Guest, at_once
from ..guests.run import Run
from ..onguest.journal import journals
from ..onguest.maintain import list_files
from .kubeadm import shared_files

SCHEDULER = "omnia-guest-snapshot"  # its script, service and timer
SCHEDULED = "/var/lib/omnia-guest/snapshots"
_SLACK = 300  # seconds, for the clocks and for a snapshot that is being taken
_HASH_BYTES = 32
_PAGE = 512


class Keys(Model):
    """What a restore needs when no node is left. Secrets in the snapshot are unreadable without it."""

    format: Literal[1] = 1
    taken: datetime
    kubernetes_version: str
    settings: dict[str, str]  # those that cannot change in a cluster
    files: dict[str, str]  # by path in the guest
    hardened: bool = False


def keys_beside(snapshot: Path) -> Path:
    return snapshot.with_name(f"{snapshot.name}.keys.json")


def is_whole(path: Path) -> bool:
    """etcd ends a snapshot with the SHA-256 of all before it."""
    size = path.stat().st_size
    if size <= _HASH_BYTES or size % _PAGE != _HASH_BYTES:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        with memoryview(data) as view:
            digest = hashlib.sha256(view[:-_HASH_BYTES]).digest()
        return digest == data[-_HASH_BYTES:]


def require_whole(path: Path) -> None:
    if not (path.stat() and path.is_file() and is_whole(path)):
        message = f"{path} is not a whole etcd snapshot: its checksum does not hold."
        fix = "Use another copy, or an earlier snapshot."
        raise Failure(Finding(Stage.INPUT, message, fix, file=str(path)))


def is_of(path: Path, ca_certificate: str) -> bool:
    """Every namespace holds its cluster's CA certificate, in clear, so the data itself says whose it is."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(ca_certificate.strip()) and data.find(ca_certificate.strip().encode()) >= 0


_PKI = "/etc/kubernetes/pki/etcd"
ETCDCTL = (
    *("etcdctl", "--endpoints=https://127.0.0.1:2379", f"--cacert={_PKI}/ca.crt"),
    *(f"--cert={_PKI}/healthcheck-client.crt", f"--key={_PKI}/healthcheck-client.key"),
)
# A member that restarted without a quorum serves no client. It writes nothing either, so its
# database can be copied; with its hash appended, that is a snapshot.
_COPY = """\
import hashlib, shutil, sys
with open(shutil.copyfile("/var/lib/etcd/member/snap/db", sys.argv[1]), "r+b") as file:
    file.write(hashlib.file_digest(file, "sha256").digest())
"""


def default_path(run: Run) -> Path:
    return run.site.state / "snapshots" / f"{run.site.cluster.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.db"


async def before_replacing(run: Run, pilot: Guest) -> None:
    await run.change(pilot, "save an etcd snapshot", partial(save, run, pilot, default_path(run)))


async def save(run: Run, guest: Guest, out: Path, *, serving: bool = True) -> None:
    keys = Keys(
        taken=datetime.now(UTC),
        kubernetes_version=guest.manifest.kubernetes_version,
        settings=cluster_settings(run, guest),
        files=await shared_files(guest),
        hardened=guest.kubernetes.hardened,
    )
    with files.scratch(out.parent) as folder:
        draft = folder / out.name
        async with workspace(guest) as there:
            command = (*ETCDCTL, "snapshot", "save") if serving else ("python3", "-c", _COPY)
            await guest.remote.run(*command, f"{there}/snapshot.db")
            status = await inspect(guest, f"{there}/snapshot.db")
            await _download(guest, f"{there}/snapshot.db", draft)
        files.write(keys_beside(out), keys.model_dump_json(indent=2) + "\n", mode=0o600)
        draft.rename(out)
    files.sync(out.parent)
    run.report.more["snapshot"] = {
        "file": str(out),
        "keys_file": str(keys_beside(out)),
        "node": guest.hostname,
        "revision": status["revision"],
        "bytes": out.stat().st_size,
        "sha256": files.sha256(out),
    }


async def _download(guest: Guest, path: str, draft: Path) -> None:
    draft.touch(0o600)
    with draft.open("wb") as file:
        await streams.download(guest, ("cat", path), file)
        file.flush()
        os.fsync(file.fileno())
    if not is_whole(draft):
        message = "The snapshot's checksum does not hold after the transfer, so it was not kept."
        fix = "Run again. If it is a scheduled one and this repeats, take another."
        raise Failure(Finding(Stage.APPLICATION, message, fix, node=guest.hostname, field="snapshot"))


class Scheduled(Model):
    """A snapshot that a node took by itself."""

    name: str
    node: str
    taken: datetime
    bytes: int


async def scheduled(guests: list[Guest]) -> list[Scheduled]:
    """The newest first."""
    listed = await at_once(guest.remote.call(list_files, SCHEDULED, "*.db") for guest in guests)
    found = [
        Scheduled(name=name, node=guest.hostname, taken=datetime.fromtimestamp(int(written), UTC), bytes=size)
        for guest, entries in zip(guests, listed, strict=True)
        for name, size, written in entries
    ]
    return sorted(found, key=lambda each: each.taken, reverse=True)


async def fetch_scheduled(run: Run, name: str) -> Path:
    """Into the state folder, where it outlives the pruning, and a restore that is cut short."""
    out = default_path(run).with_name(Path(name).name)
    held = await scheduled(run.guests)
    if not (source := next((each for each in held if each.name == name), None)):
        if out.name == name and out.exists():
            return out
        fix = (
            f"Name one of these, or see `omnia-guest etcd list`: {', '.join(each.name for each in held[:5])}."
        )
        message = f"No node that answers has a scheduled snapshot {name}."
        raise Failure(
            Finding(Stage.INPUT, message, fix if held else "Restore from a file.", field="snapshot")
        )
    with files.scratch(out.parent) as folder:
        guest = next(guest for guest in run.guests if guest.hostname == source.node)
        await _download(guest, f"{SCHEDULED}/{name}", folder / name)
        (folder / name).replace(out)
    return out


async def report_scheduled(run: Run, guests: list[Guest]) -> None:
    """Warn of each node that has missed a whole turn."""
    if not (schedule := run.site.cluster.snapshots) or run.options.dry_run:
        return
    held = await scheduled(guests)
    run.report.more["snapshots"] = [each.model_dump(mode="json") for each in held]
    for guest in guests:
        newest = next((each.taken for each in held if each.node == guest.hostname), None)
        if newest and (datetime.now(UTC) - newest).total_seconds() < 2 * schedule.seconds + _SLACK:
            continue
        said = (await guest.remote.call(journals, [SCHEDULER], 20, "cat", run.pace.request))[SCHEDULER]
        own = [
            line for line in said.splitlines() if SCHEDULER not in line and not line.startswith(("{", "--"))
        ]
        age = f"Its newest snapshot is of {newest:%Y-%m-%d %H:%M} UTC" if newest else "It has no snapshot"
        message = (
            f"{age}, and one is due every {schedule.every}.{''.join(f' Its log ends: {w}' for w in own[-1:])}"
        )
        fix = f"In the guest, run `{SCHEDULER}`, which takes one now or says why it cannot."
        run.report.warn(Stage.APPLICATION, message, fix, node=guest.hostname, field="cluster.snapshots")


def cluster_settings(run: Run, guest: Guest) -> dict[str, str]:
    return {key: value for key, value in run.settings(guest).items() if key.startswith("cluster.")}


async def inspect(guest: Guest, path: str) -> dict[str, int]:
    """etcdutl checks every page of the database as it reads it."""
    done = await guest.remote.run("etcdutl", "snapshot", "status", "--write-out=json", path)
    return dict(json.loads(done.stdout))


@asynccontextmanager
async def workspace(guest: Guest) -> AsyncIterator[str]:
    """A folder for root alone. systemd clears /var/tmp of one that a lost session leaves."""
    made = await guest.remote.run("mktemp", "--directory", "/var/tmp/omnia-guest-etcd.XXXXXX")
    try:
        yield made.stdout.strip()
    finally:
        if not guest.remote.lost:
            await guest.remote.run("rm", "-rf", made.stdout.strip())
