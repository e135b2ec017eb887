"""Start the cluster on its first node. Every step may run again."""

import base64
import os
from functools import partial

from ...core.secrets import register
from ..cluster import hardening, kubeadm, tokens
from ..cluster.dns import install_dns
from ..cluster.kubeadm import install_keys
from ..cluster.render import kubeadm as config
from ..guests.guest import Guest
from ..guests.kube import Api
from ..guests.run import Run
from .finish import mark_joined
from .networking import hold_vip


async def initialise(run: Run, guest: Guest) -> None:
    async def step(what: str, *names: str) -> None:
        await run.change(guest, what, partial(kubeadm.phases, guest, "init", *names))

    if hardened := hardening.wanted(run, guest):
        await hardening.install(run, guest)
    settings = config.init_config(run, guest, tokens.new_token(), hardened=hardened)
    await run.change(guest, "write kubeadm's configuration", partial(guest.remote.write, settings))
    if not guest.kubernetes.ever_started:
        await step("run kubeadm's preflight checks", "preflight")
        await run.change(guest, "make the cluster's keys", partial(_make_keys, run, guest))
    await hold_vip(run, guest)
    await step("write the control plane's manifests", "etcd local", "control-plane all")
    await run.change(guest, "start the control plane", partial(_start, run, guest))
    await step("publish the cluster's configuration", "upload-config all", "bootstrap-token")
    await step("mark the node as a control plane", "mark-control-plane")
    await run.change(guest, "let the kubelet renew its certificate", partial(_finalise, run, guest))
    await run.change(guest, "install kube-proxy", partial(install_proxy, run, guest))
    await run.change(guest, "install CoreDNS", partial(install_dns, run, guest))
    await mark_joined(run, guest)


async def _make_keys(run: Run, guest: Guest) -> None:
    await install_keys(run, guest, {}, founder=True)
    await kubeadm.phases(guest, "init", "certs all", "kubeconfig all")
    await guest.remote.write(config.encryption(register(base64.b64encode(os.urandom(32)).decode())))
    await guest.remote.run("sync", "--file-system", "/etc/kubernetes")
    await guest.look_again()


async def _start(run: Run, guest: Guest) -> None:
    if not (await guest.api.readyz()).ok:
        await kubeadm.phases(guest, "init", "kubelet-start")
    await run.until(guest, "the API server", guest.api.require_ready)
    await run.until(guest, "the VIP", Api(guest.remote, run.vip, run.pace).require_ready)


async def install_proxy(run: Run, guest: Guest) -> None:
    """A cluster that is restored from a snapshot keeps its mode."""
    held = await kubeadm.retried(guest, partial(guest.api.get, config.PROXY_SETTINGS))
    if mode := config.PROXY_MODE.search(held.get("data", {}).get("config.conf", "")):
        await guest.remote.write(config.init_config(run, guest, tokens.new_token(), proxy_mode=mode[1]))
    await kubeadm.phases(guest, "init", "addon kube-proxy")


async def _finalise(run: Run, guest: Guest) -> None:
    async def issued() -> bool:
        await guest.look_again()
        return guest.kubernetes.kubelet_enrolled

    # Run too early, this phase silently does nothing, and the node drops out after a year.
    await run.until(guest, "the kubelet's own certificate", issued)
    await kubeadm.phases(guest, "init", "kubelet-finalize all")
