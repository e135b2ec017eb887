"""Run kubeadm one phase at a time, so that each can be tried again, and give it the cluster's keys."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from ...core import events
from ...core.findings import Failure, Finding, Stage
from ..guests.crashloop import unless_crashing
from ..guests.guest import Guest
from ..guests.kube import Unanswered
from ..guests.observed import Claim
from ..guests.run import Run
from ..onguest.kube import KUBELET_CLIENT
from ..ssh.remote import File
from . import tokens
from .render import kubeadm as config
from .render.kubeadm import CONFIG

ATTEMPTS = 3
_T = TypeVar("_T")
# Some are hidden, and which ones differs by version. A hidden phase runs only by skipping the others.
_JOIN_PHASES = (
    "preflight",
    "control-plane-prepare",
    "check-etcd",
    "kubelet-start",
    "etcd-join",
    "kubelet-wait-bootstrap",
    "control-plane-join",
    "wait-control-plane",
)


async def retried(guest: Guest, action: Callable[[], Awaitable[_T]]) -> _T:
    """Try again after a failed command or request. A crash loop or a lost guest would only fail again."""
    for attempt in range(1, ATTEMPTS):
        try:
            return await action()
        except Failure as failure:
            finding = failure.findings[0]
            failed_command = finding.stage is Stage.CONFIGURATION and finding.field == "command"
            if not (failed_command or isinstance(failure, Unanswered)):
                raise
            events.note(f"{guest.hostname}: trying again after: {finding.message}", node=guest.hostname)
            await asyncio.sleep(guest.pace.poll * 3 * attempt)
    return await action()


@asynccontextmanager
async def configured(run: Run, guest: Guest, *, hardened: bool = True) -> AsyncIterator[File]:
    """kubeadm's configuration for a member, for as long as phases are run with it."""
    await guest.remote.write(
        settings := config.init_config(run, guest, tokens.new_token(), hardened=hardened)
    )
    yield settings
    await guest.remote.run("rm", "-f", CONFIG)


async def once(guest: Guest, *words: str) -> None:
    await unless_crashing(guest, guest.remote.run("kubeadm", *words, "--config", CONFIG))


async def phases(guest: Guest, verb: str, *names: str) -> None:
    for name in names:
        await retried(guest, partial(once, guest, verb, "phase", *name.split()))


async def join_only(guest: Guest, *names: str) -> None:
    await once(guest, "join", f"--skip-phases={','.join(p for p in _JOIN_PHASES if p not in names)}")


async def clear_unused(guest: Guest) -> None:
    """Only for a node that never started: a cut-off run may have left a key without its certificate."""
    assert not guest.kubernetes.ever_started
    users = ("admin", "super-admin", "kubelet", "controller-manager", "scheduler")
    await guest.remote.run("rm", "-rf", "/etc/kubernetes/pki", *(f"/etc/kubernetes/{u}.conf" for u in users))


_PKI = "/etc/kubernetes/pki"
# Sent over SSH rather than through kubeadm's upload-certs, which would park them in the cluster.
# ca.crt comes first, as it makes the node's claim count.
SHARED = [
    *(f"{_PKI}/{name}.{kind}" for name in ("ca", "front-proxy-ca", "etcd/ca") for kind in ("crt", "key")),
    *(f"{_PKI}/sa.key", f"{_PKI}/sa.pub", config.ENCRYPTION),
]


async def shared_files(pilot: Guest) -> dict[str, str]:
    shared = await pilot.remote.read(*SHARED)
    if missing := [path for path, text in shared.items() if not text]:
        message = f"Files that a joining node needs are missing: {', '.join(missing)}."
        fix = "Copy them back from another control-plane node."
        raise Failure(Finding(Stage.CONFIGURATION, message, fix, node=pilot.hostname, field="keys"))
    return {path: text or "" for path, text in shared.items()}


async def install_keys(run: Run, guest: Guest, keys: dict[str, str], *, founder: bool) -> None:
    """Tie a node that never started to a cluster. With no `keys`, kubeadm makes them afterwards."""
    await clear_unused(guest)
    await run.stake(guest, Claim(settings=run.settings(guest), founder=founder, stage="started"))
    for path in SHARED if keys else ():
        await guest.remote.write(shared_file(path, keys[path]))


def shared_file(path: str, text: str) -> File:
    return File(path, text, 0o644 if path.endswith(".crt") else 0o600)


_DRAFT = "/etc/kubernetes/.kubelet.conf.draft"
# As the kubelet keeps those that it renews itself: one file with the key, and a link to it.
_KUBELET_LOGIN = f"""\
umask 077
folder=$(mktemp -d -p /run); trap 'rm -rf "$folder"' EXIT
cat >"$folder/config"
kubeadm init phase kubeconfig kubelet --config "$folder/config" --kubeconfig-dir "$folder"
mkdir -p {KUBELET_CLIENT.parent}
pem={KUBELET_CLIENT.parent}/kubelet-client-$(date -u +%F-%H-%M-%S).pem
for part in certificate key; do
    sed -n "s/.*client-$part-data: //p" "$folder/kubelet.conf" | base64 -d
done >"$pem"
sed -E 's,client-(certificate|key)-data: .*,client-\\1: {KUBELET_CLIENT},' "$folder/kubelet.conf" >{_DRAFT}
sync "$pem" {_DRAFT}
ln -sfn "$pem" {KUBELET_CLIENT}
mv {_DRAFT} /etc/kubernetes/kubelet.conf
"""


async def issue_kubelet_login(guest: Guest, settings: File) -> None:
    """From the node's own copy of the CA, so it needs no API server. The kubelet must restart then."""
    await guest.remote.run("sh", "-ec", _KUBELET_LOGIN, stdin=settings.text)
