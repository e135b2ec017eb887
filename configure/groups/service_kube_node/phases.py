"""Join the workers, side by side. Every step may run again."""

from dataclasses import dataclass
from functools import partial

from ....core.findings import Failure, Finding, Stage, raise_on_errors
from ... import settings
from ...addons import system_pods
from ...checks.session import members
from ...cluster import decide, hardening, kubeadm, skew, tokens
from ...cluster.decide import HOSTNAME_NOTE
from ...cluster.render import kubeadm as config
from ...cluster.render import pod_network, probe
from ...cluster.render.hardening import KUBELET_PATCH
from ...guests.guest import Guest, at_once
from ...guests.kube import Object
from ...guests.run import Run
from ...images import node_images
from ...phases import finish, networking, prepare, repair, replacement
from .. import Phase
from . import cluster

PROBE = f"probe-{cluster.NAME.replace('_', '-')}"
_BOOTSTRAP = "/etc/kubernetes/bootstrap-kubelet.conf"


@dataclass(frozen=True)
class Plan:
    pilot: Guest  # of the control plane
    joiners: list[Guest]
    replaced: list[str]  # the Nodes of VMs that were re-created
    removed: list[str]


async def plan(run: Run) -> Plan:
    await settings.undo_unconfirmed(run)
    try:
        pilot = await cluster.pilot(run)
    except Failure:
        if members(run):  # a key must go even while the cluster is down
            await settings.apply_without_api(run)
        raise
    listed, nodes = {guest.name for guest in run.guests}, await pilot.api.items(cluster.NODES)
    others = [_unlisted(node) for node in nodes if node["metadata"]["name"] not in listed]
    removed, unmatched = decide.named_unlisted(others, run.options.remove)
    run.report.warnings += raise_on_errors(unmatched)
    _refuse_unlisted([str(each.node) for each in others if each not in removed])
    new = [guest for guest in run.guests if not guest.kubernetes.ever_started]
    replaced = [guest for guest in new if await pilot.api.get(f"/api/v1/nodes/{guest.name}")]
    asked = {name.lower() for name in run.options.replace}
    run.report.warnings += raise_on_errors(decide.consent(run.guests, replaced, asked))
    joiners = [guest for guest in run.guests if not guest.joined]
    return Plan(pilot, joiners, [guest.name for guest in replaced], [str(each.node) for each in removed])


def _refuse_unlisted(names: list[str]) -> None:
    """They would go on taking pods, and lose their routes and settings unseen."""
    if names:
        message = (
            f"The cluster has workers that `vms` does not list: {', '.join(names)}. Nothing was changed."
        )
        flags = " ".join(f"--remove {name}" for name in names)
        fix = (
            f"If dead or retired, run `omnia-guest configure --group {cluster.NAME} {flags}`. Else list them."
        )
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="vms", found=names))


def _unlisted(node: Object) -> decide.Unlisted:
    about, held = node["metadata"], node["status"].get("addresses", [])
    names = {
        about["name"],
        about.get("annotations", {}).get(HOSTNAME_NOTE),
        *(each["address"] for each in held),
    }
    return decide.Unlisted(None, about["name"], False, frozenset(filter(None, names)))


async def _check_skew(run: Run, plan: Plan) -> None:
    """kubeadm supports a new join only at the cluster's own minor version."""
    servers = sorted({each.manifest.kubernetes_version for each in members(cluster.beside(run))})
    raise_on_errors(
        Finding(
            Stage.INPUT,
            f"Its disk has Kubernetes {own} and the control plane {', '.join(servers)}. Nothing was changed.",
            "Have the VM re-created from the control plane's release, once that runs a single one.",
            node=guest.hostname,
            field="kubernetes_version",
            expected=servers,
            found=own,
        )
        for guest in plan.joiners
        if {skew.minor(own := guest.manifest.kubernetes_version)} != {*map(skew.minor, servers)}
    )


async def _remove_stale(run: Run, plan: Plan) -> None:
    for name in (*plan.removed, *plan.replaced):
        forget = partial(kubeadm.retried, plan.pilot, partial(replacement.forget_node, plan.pilot, name))
        await run.change(plan.pilot, f"remove the Node {name}", forget)
    for name in () if run.options.dry_run else plan.removed:
        replacement.warn_of_vm(run, name, "its kubelet registers again whenever it starts")


async def _prepare(run: Run, plan: Plan) -> None:
    await at_once(prepare.prepare(run, guest) for guest in plan.joiners)


async def _provide_images(run: Run, plan: Plan) -> None:
    """Those that the cluster's own pods name, which may be of the control plane's release."""
    used = await system_pods.in_use(plan.pilot)
    names = [used[key] for key in ("kube-proxy", "probe") if key in used]
    await at_once(node_images.provide(run, guest, names) for guest in run.guests)
    path = probe.daemon_set_path(PROBE)
    wanted = probe.daemon_set(PROBE, used.get("probe", plan.pilot.manifest.images["probe"]), cluster.LABEL)
    held = await system_pods.read(plan.pilot, path)
    if not held or system_pods.image_of(held) != system_pods.image_of(wanted):
        apply = partial(kubeadm.retried, plan.pilot, partial(plan.pilot.api.apply, path, wanted))
        await run.change(plan.pilot, "install the workers' readiness probe", apply)


async def _join(run: Run, plan: Plan) -> None:
    pilot, token = plan.pilot, tokens.new_token()
    asked = run.site.cluster.hardening
    hardened = await hardening.for_joiners(run, pilot) if asked is None else asked

    async def start(guest: Guest) -> None:
        if not guest.kubernetes.ever_started:
            await guest.remote.run("rm", "-f", _BOOTSTRAP)
            await kubeadm.install_keys(run, guest, {}, founder=False)
        authority = pilot.kubernetes.authority or ""
        await guest.remote.write(config.join_config(run, guest, token, authority, control_plane=False))
        if not guest.kubernetes.ever_started:
            await kubeadm.phases(guest, "join", "preflight")
        if not guest.kubernetes.kubelet_enrolled:
            await kubeadm.phases(guest, "join", "kubelet-start")
        await kubeadm.retried(guest, partial(kubeadm.join_only, guest, "kubelet-wait-bootstrap"))
        await run.until(
            guest, "the kubelet to register", partial(pilot.api.get, f"/api/v1/nodes/{guest.name}")
        )

    async def one(guest: Guest) -> None:
        if hardened:
            await run.install(guest, "write the hardening's files", "hardening", [KUBELET_PATCH])
        await run.change(guest, "join the cluster", partial(start, guest))
        await run.change(
            guest, "record that it has joined", partial(finish.record_joined, run, guest, hardened)
        )

    await run.change(pilot, "issue a short-lived join token", partial(tokens.invite, run, pilot, token))
    await at_once(map(one, plan.joiners))


async def _label(run: Run, plan: Plan) -> None:
    """At every run, as a Node that was deleted comes back bare."""

    async def mark(guest: Guest) -> None:
        marks = {"metadata": {"labels": cluster.LABEL, "annotations": {HOSTNAME_NOTE: guest.hostname}}}
        if not await plan.pilot.api.get(path := f"/api/v1/nodes/{guest.name}"):
            await repair.register(run, plan.pilot, guest)
        await kubeadm.retried(plan.pilot, partial(plan.pilot.api.patch, path, marks))

    held = (node["metadata"] for node in await plan.pilot.api.items(cluster.NODES))
    noted = {each["name"]: each.get("annotations", {}).get(HOSTNAME_NOTE) for each in held}
    bare = [guest for guest in run.guests if noted.get(guest.name) != guest.hostname or guest in plan.joiners]
    await at_once(run.change(guest, "mark the node as a worker", partial(mark, guest)) for guest in bare)


async def _route(run: Run, plan: Plan) -> None:
    """The control plane's routes to the workers are a set apart, which its `configure` leaves alone."""
    pilot, servers = plan.pilot, members(cluster.beside(run))
    await at_once(networking.add_bridge(run, pilot, guest) for guest in run.guests)
    await at_once(networking.add_routes(run, pilot, guest, servers) for guest in run.guests)
    await at_once(networking.move_pods(run, pilot, guest) for guest in run.guests)
    if run.site.cluster.cni == "builtin":
        peers, services = await networking.pod_subnets(pilot, run.guests), str(run.site.cluster.service_cidr)
        name = f"routes-{cluster.NAME}"
        for server in servers:
            files = pod_network.routes(server.address, server.nic.interface, services, None, peers, name)
            await run.install(server, "route to the workers' pods", name, files, pod_network.activate(name))


PHASES: tuple[Phase[Plan], ...] = (
    Phase("Check the version skew", _check_skew),
    Phase("Remove Nodes", _remove_stale),
    Phase("Apply the hosts' settings", lambda run, _: settings.apply_to_hosts(run)),
    Phase("Prepare", _prepare, lambda _, plan: plan.joiners, long=True),
    Phase("Provide the cluster's images and the probe", _provide_images),
    Phase("Join", _join, lambda _, plan: plan.joiners, long=True),
    Phase("Mark the workers", _label),
    Phase("Route the pods", _route),
    Phase("Finish", lambda run, plan: finish.finish(run, plan.pilot)),
)
