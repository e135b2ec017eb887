"""The cluster's DNS, and the probe pods that test it."""

import re
from functools import partial
from ipaddress import ip_address

from ..guests.guest import Guest
from ..guests.run import Run
from . import kubeadm
from .render import probe

COREFILE = "/api/v1/namespaces/kube-system/configmaps/coredns"
PODS = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns"
DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"


async def install_dns(run: Run, guest: Guest) -> None:
    """No pod can start yet, as there is no pod network, so none meets kubeadm's own Corefile."""
    await kubeadm.phases(guest, "init", "addon coredns")
    upstream = any(not ip_address(each).is_loopback for each in guest.readings.host.nameservers)

    async def adapt() -> None:
        stock = (await guest.api.get(COREFILE))["data"]["Corefile"]
        corefile = adapted(stock, guest.manifest.images["coredns"], upstream)
        await guest.api.patch(COREFILE, {"data": {"Corefile": corefile}})
        await scale(run, guest)

    await kubeadm.retried(guest, adapt)


async def install_again(run: Run, guest: Guest) -> None:
    """A Corefile that is still there may be an administrator's own, which kubeadm would migrate."""
    kept = (await guest.api.get(COREFILE)).get("data")
    await install_dns(run, guest)
    if kept:
        await guest.api.patch(COREFILE, {"data": kept})
    await guest.api.delete(PODS)  # they may have met kubeadm's Corefile, and be backing off


async def scale(run: Run, guest: Guest) -> None:
    await guest.api.patch(DEPLOYMENT, {"spec": {"replicas": min(2, len(run.site.nodes))}})


def adapted(corefile: str, image: str, upstream: bool) -> str:
    version = tuple(int(number) for number in re.findall(r"\d+", image.rpartition(":")[2])[:3])
    if version < (1, 9, 4):  # when `cache` learned `disable`
        corefile = re.sub(r"(?m)^ *disable .*\n", "", corefile)
    if not upstream:  # CoreDNS refuses to start with nowhere to forward to
        corefile = re.sub(r"(?m)^ *forward [^{\n]*(\{[^}]*\})?\n", "", corefile)
    return corefile


def forwarding(corefile: str, upstream: bool) -> str:
    """With or without forwarding to the node's name servers. Forwarding to any other stays."""

    def mended(block: re.Match[str]) -> str:
        if not upstream:
            return re.sub(r"(?m)^ *forward \. /etc/resolv\.conf *(\{[^}]*\})?\n", "", block[0])
        has = re.search(r"(?m)^ *forward \. ", block[0])
        return block[0] if has else f"{block[0][:-1]}    forward . /etc/resolv.conf\n}}"

    return re.sub(r"(?ms)^\.:53 \{\n.*?^\}", mended, corefile)


async def add_second_server(run: Run, pilot: Guest) -> None:
    """For a cluster that grows from one node."""
    if (await pilot.api.get(DEPLOYMENT)).get("spec", {}).get("replicas") == 1:
        grow = partial(pilot.api.patch, DEPLOYMENT, {"spec": {"replicas": 2}})
        await run.change(pilot, "add a second DNS server", partial(kubeadm.retried, pilot, grow))


async def install_probe(run: Run, pilot: Guest) -> None:
    async def apply() -> None:
        for path, item in probe.objects(pilot.manifest.images["probe"]).items():
            await pilot.api.apply(path, item)

    paths = (probe.DAEMON_SET, probe.SERVICE_PATH)
    if (run.imagined and not pilot.joined) or not all(await pilot.api.get_all(*paths)):
        await run.change(pilot, "install the readiness probe", partial(kubeadm.retried, pilot, apply))
