"""Put back what is ours on a node or in the cluster, when the rules for causes find it gone."""

from collections.abc import Awaitable, Callable
from functools import partial

from ...core.findings import Failure
from ...inventory.networkd import HEADER
from ..cluster import dns, hardening, kubeadm, ours
from ..cluster.render import pod_network
from ..cluster.render.hardening import api_files
from ..guests.guest import Guest, unhealthy
from ..guests.report import refusal
from ..guests.run import Run
from ..onguest.pods import SERVICES
from ..readiness import causes, diagnosis
from ..readiness.causes.kubelet import lost_files
from ..readiness.causes.network import proxy_lost_its_rules
from ..readiness.facts import NodeFacts
from ..readiness.survey import survey
from ..ssh.remote import File
from .finish import note_hostname
from .initialise import install_proxy
from .prepare import load_images

# Its name sorts after those that hardening tools write.
_SYSCTLS = File("/etc/sysctl.d/zz-omnia-guest.conf", HEADER + "".join(f"{key} = 1\n" for key in ours.SYSCTLS))
_APPLY_SYSCTLS = (
    f"[ -e /proc/sys/net/bridge ] || modprobe --ignore-install br_netfilter; sysctl -p {_SYSCTLS.path}"
)


async def members(run: Run) -> None:
    """First of all, as the cluster may answer only afterwards."""
    facts = await diagnosis.stop_before_joins(run)
    run.stop_on_errors()
    run.to_mend, before = causes.to_mend(facts), len(run.report.changes)
    joined = [guest for guest in run.guests if guest.joined]
    for guest in joined:
        node = next(each for each in facts.nodes if each.hostname == guest.hostname)
        await kernel(run, guest)
        for names, what, mend in _OF_MEMBER:
            if run.must_mend(guest, *names):
                await run.change(guest, what, partial(mend, run, guest, node))
    if len(run.report.changes) > before and not run.options.dry_run:
        revived = [guest for guest in joined if run.must_mend(guest, "files-missing", "images-missing")]
        await unhealthy(revived, api=True, patience=run.pace.recheck * 3)
        run.to_mend = causes.to_mend(await survey(run))


async def kernel(run: Run, guest: Guest) -> None:
    async def apply() -> None:
        await guest.remote.write(_SYSCTLS)
        await guest.remote.run("sh", "-ec", _APPLY_SYSCTLS)

    if run.must_mend(guest, "forwarding-off", "bridge-unfiltered"):
        await run.change(guest, "set the kernel settings that pods need", apply)


async def _load_images(run: Run, guest: Guest, node: NodeFacts) -> None:
    await load_images(guest)
    await guest.remote.run("systemctl", "try-restart", "kubelet")  # which forgets its back-off


async def _enable(run: Run, guest: Guest, node: NodeFacts) -> None:
    await guest.remote.run("systemctl", "enable", *SERVICES)


async def _restore_rules(run: Run, guest: Guest, node: NodeFacts) -> None:
    if "routes" not in node.machine.altered:  # otherwise a later phase writes and starts it
        for command in pod_network.ACTIVATE_ROUTES:
            await guest.remote.run(*command)
    if proxy_lost_its_rules(node):  # it writes only what changes, until it starts again
        await guest.remote.run("pkill", "--exact", "kube-proxy", check=False)


async def _write_files(run: Run, guest: Guest, node: NodeFacts) -> None:
    lost, hardened = set(lost_files(node)), guest.kubernetes.hardened
    for file in (*api_files(), File(ours.OMNIA_MARKER, "")):
        if file.path in lost:
            await guest.remote.write(file)
    for path in lost.intersection(kubeadm.SHARED):
        await guest.remote.write(kubeadm.shared_file(path, await _from_a_peer(run, guest, path)))
    async with kubeadm.configured(run, guest, hardened=hardened) as settings:
        for phase, paths in ours.BY_PHASE.items():
            if lost.intersection(paths):
                await guest.remote.run("rm", "-f", *paths)  # kubeadm keeps, or stumbles over, what is left
                await kubeadm.phases(guest, "init", phase)
    if hardened:
        await hardening.close_files(guest)
    if lost.intersection(ours.KUBELET_LOGIN):
        await kubeadm.issue_kubelet_login(guest, settings)
    await guest.remote.run("sync", "--file-system", "/etc/kubernetes")
    if not node.member:  # an API server with no etcd hangs, and so would the kubelet that asks it
        await guest.remote.run("pkill", "-KILL", "--exact", "kube-apiserver", check=False)
    if lost != {ours.OMNIA_MARKER}:
        await guest.remote.run("systemctl", "restart", "kubelet")
    await guest.look_again()


async def _from_a_peer(run: Run, guest: Guest, path: str) -> str:
    for peer in (each for each in run.guests if each.joined and each is not guest):
        if text := ((await peer.remote.read(path))[path] or "").strip("\0"):
            return text
    fix = "Put it back from the keys file that `omnia-guest etcd snapshot` wrote, and run again."
    raise Failure(refusal(f"No node has {path} any more.", fix, "keys", guest.hostname))


_Mend = Callable[[Run, Guest, NodeFacts], Awaitable[None]]
_OF_MEMBER: tuple[tuple[tuple[str, ...], str, _Mend], ...] = (
    (("images-missing",), "load the bundled images again", _load_images),
    (("files-missing",), "write its missing files again", _write_files),
    (("service-disabled",), "enable its services", _enable),
    (("rules-flushed", "routes-stopped"), "put back its routes and firewall rules", _restore_rules),
)


async def cluster(run: Run, pilot: Guest) -> None:
    for guest in run.guests:
        if run.must_mend(guest, "node-deleted"):
            await run.change(guest, "register it again", partial(register, run, pilot, guest))
        if run.must_mend(guest, "node-deleted", "node-unmarked"):
            await run.change(guest, "mark it as a control plane again", partial(_mark, run, guest))
    if run.must_mend(None, "objects-deleted"):
        for name, objects in ours.OBJECTS.items():
            if name == "probe" or (name == "kube-proxy" and not ours.proxy_is_ours(run)):
                continue  # the probe has a phase of its own
            if not all(await pilot.api.get_all(*objects.values())):
                what = f"put back {', '.join(objects)}"
                await run.change(pilot, what, partial(_by_kubeadm, run, pilot, name))
    if run.must_mend(None, "dns-scaled-down"):
        await run.change(
            pilot, "scale CoreDNS up", partial(kubeadm.retried, pilot, partial(dns.scale, run, pilot))
        )


async def register(run: Run, pilot: Guest, guest: Guest) -> None:
    """A kubelet makes its Node only as it starts."""
    await guest.remote.run("systemctl", "restart", "kubelet")
    await run.until(guest, "the kubelet to register", partial(pilot.api.get, f"/api/v1/nodes/{guest.name}"))


async def _mark(run: Run, guest: Guest) -> None:
    await note_hostname(guest)
    await _by_kubeadm(run, guest, "mark-control-plane")


async def _by_kubeadm(run: Run, guest: Guest, name: str) -> None:
    """A token that this publishes lasts minutes, and the last phase removes it."""
    install = {"kube-proxy": install_proxy, "coredns": dns.install_again}.get(name)
    async with kubeadm.configured(run, guest, hardened=guest.kubernetes.hardened):
        await (install(run, guest) if install else kubeadm.phases(guest, "init", name))
