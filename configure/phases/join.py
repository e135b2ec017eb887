"""Join one node to the control plane. Every step may run again.

The API server's manifest is written only once the node's etcd member votes. In kubeadm's own order
the API server starts first, and crashes until then.
"""

from functools import partial

from ...core import aliases
from ..cluster import hardening, kubeadm, tokens
from ..cluster.kubeadm import install_keys, shared_files
from ..cluster.render import kubeadm as config
from ..guests.crashloop import control_plane_pods
from ..guests.guest import Guest
from ..guests.run import Run
from ..ssh.remote import File
from .finish import mark_joined
from .replacement import remove_member

aliases.serve(__name__)


async def join(run: Run, pilot: Guest, guest: Guest) -> None:
    async def step(what: str, *names: str) -> None:
        await run.change(guest, what, partial(kubeadm.phases, guest, "join", *names))

    if await hardening.for_joiners(run, pilot):
        await hardening.install(run, guest)
    await run.change(guest, "issue a short-lived join token", partial(_invite, run, pilot, guest))
    if not guest.kubernetes.ever_started:
        await run.change(guest, "copy the cluster's keys", partial(_copy_keys, run, pilot, guest))
        await step("run kubeadm's preflight checks", "preflight")
        await step("make its certificates", "control-plane-prepare certs", "control-plane-prepare kubeconfig")
    if not guest.kubernetes.kubelet_enrolled:
        await step("start the kubelet", "kubelet-start")
    await run.change(
        guest, "join etcd", partial(kubeadm.retried, guest, partial(_join_etcd, run, pilot, guest))
    )
    await run.change(guest, "start the control plane", partial(_start, run, guest))
    enrol = partial(kubeadm.join_only, guest, "kubelet-wait-bootstrap", "control-plane-join")
    await run.change(guest, "mark the node as a control plane", partial(kubeadm.retried, guest, enrol))
    await mark_joined(run, guest)


async def _invite(run: Run, pilot: Guest, guest: Guest) -> None:
    token = tokens.new_token()
    await tokens.invite(run, pilot, token)
    await guest.remote.write(config.join_config(run, guest, token, pilot.kubernetes.authority or ""))


async def _copy_keys(run: Run, pilot: Guest, guest: Guest) -> None:
    await install_keys(run, guest, await shared_files(pilot), founder=False)
    # It starts with the cluster's present arguments, which may name a CA that the site no longer does.
    if authority := (await pilot.remote.read(config.OIDC_CA))[config.OIDC_CA]:
        await guest.remote.write(File(config.OIDC_CA, authority))
    await guest.look_again()


async def _join_etcd(run: Run, pilot: Guest, guest: Guest) -> None:
    await remove_member(run, pilot, guest.address)
    if any(each.address == guest.address and not each.learner for each in await pilot.etcd.members()):
        return
    await guest.look_again()
    if "etcd" in guest.kubernetes.manifests or guest.kubernetes.etcd_data:
        await _discard_learner(run, guest)
    await kubeadm.join_only(guest, "etcd-join")


async def _discard_learner(run: Run, guest: Guest) -> None:
    """It never voted, so its data is only a copy; and a new member cannot start on it."""

    async def stopped() -> bool:
        return not any(pod.name == "etcd" and pod.running for pod in await control_plane_pods(guest))

    await guest.remote.run("rm", "-f", "/etc/kubernetes/manifests/etcd.yaml")
    await run.until(guest, "the earlier etcd learner to stop", stopped)
    await guest.remote.run("sh", "-c", "rm -rf /var/lib/etcd/member /var/log/pods/kube-system_etcd-*")


async def _start(run: Run, guest: Guest) -> None:
    await kubeadm.phases(guest, "join", "control-plane-prepare control-plane")
    await run.until(guest, "the API server", guest.api.require_ready)
    await guest.look_again()
    if not guest.kubernetes.kubelet_enrolled:
        # It has been asking since before its API server existed, and by now pauses long between tries.
        await guest.remote.run("systemctl", "restart", "kubelet")
    await run.until(guest, "the kubelet to register", partial(guest.api.get, f"/api/v1/nodes/{guest.name}"))
