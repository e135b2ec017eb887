"""The settings that live in the cluster's objects: labels, kube-proxy, CoreDNS and kubeadm's own copy."""

from functools import partial
from ipaddress import ip_address

from ruamel.yaml import YAML

from ...core.documents import dump_yaml
from ...core.findings import Failure
from ..addons.system_pods import read
from ..cluster import dns, hardening, kubeadm
from ..cluster.ours import KUBE_PROXY as WORKLOAD
from ..cluster.render import kubeadm as config
from ..cluster.render.hardening import VOLUMES
from ..guests.guest import Guest, at_once
from ..guests.kube import Object
from ..guests.report import refusal
from ..guests.run import Run
from ..onguest.settings import ask_component, coredns_servers
from .part import Edit, Part, Reading, Target, Values

_SYSTEM = "/api/v1/namespaces/kube-system"
_SECTIONS = {"api_server": "apiServer", "controller_manager": "controllerManager", "scheduler": "scheduler"}


async def _patch(guest: Guest, path: str, patch: Object) -> None:
    await kubeadm.retried(guest, partial(guest.api.patch, path, patch))


def _rolled_for(value: str) -> Object:
    """A patch that replaces a workload's pods."""
    return {"spec": {"template": {"metadata": {"annotations": {"omnia-guest/settings": value}}}}}


async def _labels(target: Target) -> Reading:
    guest, cluster, path = target.guest, target.run.site.cluster, f"/api/v1/nodes/{target.guest.name}"
    own = cluster.labels_by_node.get(guest.hostname, {})
    common = {name: value for name, value in cluster.node_labels.items() if name not in own}
    new: Values = {"cluster.node_labels": common, "cluster.labels_by_node": own}
    held = (await read(guest, path)).get("metadata", {}).get("labels", {}) if guest.joined else {}
    gone = {key: (target.recorded(key) or {}).keys() - common.keys() - own.keys() for key in new}
    old = {key: {name: held[name] for name in held if name in new[key] or name in gone[key]} for key in new}
    labels = dict.fromkeys(name for names in gone.values() for name in names) | common | own
    return Reading(
        old, new, lambda: Edit(prove=partial(_patch, guest, path, {"metadata": {"labels": labels}}))
    )


async def _running_mode(guest: Guest) -> str | None:
    async def ask(port: int, path: str) -> str | None:
        return await guest.remote.call(ask_component, "127.0.0.1", port, path, False, guest.pace.request)

    return await ask(10256, "/livez") and await ask(10249, "/proxyMode")


async def _kube_proxy(target: Target) -> Reading:
    run, pilot, key = target.run, target.guest, "cluster.kube_proxy_mode"
    mode, settings = run.site.cluster.kube_proxy_mode, config.PROXY_SETTINGS
    if not (mode and pilot.joined):
        return Reading({key: mode}, {key: mode})
    text = (await read(pilot, settings)).get("data", {}).get("config.conf", "")
    first, *others = members = [guest for guest in run.guests if guest.joined]
    modes = [each or "iptables" for each in config.PROXY_MODE.findall(text)] + await at_once(
        map(_running_mode, members)
    )

    async def restart(guest: Guest) -> None:
        selected = f"labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D{guest.name}"
        await kubeadm.retried(pilot, partial(pilot.api.delete, f"{_SYSTEM}/pods?{selected}"))

    async def switch(guest: Guest) -> None:
        async def switched() -> bool:
            return await _running_mode(guest) == mode

        if not await switched():
            await restart(guest)
        await run.until(guest, f"kube-proxy in {mode} mode", switched)

    async def roll() -> None:
        await _patch(pilot, settings, {"data": {"config.conf": config.PROXY_MODE.sub(f"mode: {mode}", text)}})
        try:
            await switch(first)
        except Failure as failure:
            await _patch(pilot, settings, {"data": {"config.conf": text}})
            await restart(first)
            message = f"{failure}\nThe earlier mode was put back, and no further node was given the new one."
            raise Failure(refusal(message, "See that pod's log.", key, first.hostname)) from None
        await _patch(pilot, WORKLOAD, _rolled_for(mode))  # for the workers, at the DaemonSet's own pace
        for guest in others:
            await switch(guest)

    old = next((each for each in modes if each not in (None, mode)), mode)
    return Reading({key: old}, {key: mode}, lambda: Edit(prove=roll))


def _upstream(servers: list[str]) -> list[str]:
    """A pod gets the first three."""
    return [each for each in servers if not ip_address(each.partition("%")[0]).is_loopback][:3]


async def _coredns(target: Target) -> Reading:
    """It forwards to the name servers that its pods got when they started."""
    run, pilot, key = target.run, target.guest, "network.dns"

    def of_node(guest: Guest) -> list[str]:
        foreseen = run.foreseen(guest, key)
        return _upstream(guest.readings.host.nameservers if foreseen is None else foreseen)

    wanted = of_node(pilot)
    if not pilot.joined:
        return Reading({key: wanted}, {key: wanted})
    corefile = (await read(pilot, dns.COREFILE)).get("data", {}).get("Corefile", "")
    mended, old = dns.forwarding(corefile, bool(wanted)), wanted
    for guest in run.guests:
        held = map(_upstream, await guest.remote.call(coredns_servers))
        old = next((each for each in held if each != of_node(guest)), old)
    if mended != corefile and wanted:
        old = []

    async def roll() -> None:
        before = await read(pilot, dns.DEPLOYMENT)
        await _patch(pilot, dns.COREFILE, {"data": {"Corefile": mended}})
        await _patch(pilot, dns.DEPLOYMENT, _rolled_for(before["metadata"]["resourceVersion"]))
        if _rolled_out(before):  # otherwise a later phase may be what its pods wait for
            await run.until(pilot, "CoreDNS to restart", partial(_dns_renewed, run, pilot))

    return Reading({key: old}, {key: wanted}, lambda: Edit(prove=roll), stale=mended != corefile)


def _rolled_out(item: Object) -> bool:
    status = item["status"]
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
    return status.get("observedGeneration") == item["metadata"]["generation"] and counts == {
        item["spec"]["replicas"]
    }


async def _dns_renewed(run: Run, pilot: Guest) -> bool:
    pods = await pilot.api.items(dns.PODS)
    leaving = any("deletionTimestamp" in pod["metadata"] for pod in pods)
    return not leaving and _rolled_out(await pilot.api.get(dns.DEPLOYMENT))


async def _for_joiners(target: Target) -> Reading:
    """`kubeadm join` takes a node's arguments and names from this copy."""
    run, pilot, path = target.run, target.guest, hardening.KUBEADM_CONFIG
    if not (pilot.joined and (found := await read(pilot, path))):  # its loss is a fault of its own
        return Reading({}, {})
    held = YAML(typ="safe").load(found["data"]["ClusterConfiguration"])
    on = hardening.wanted(run, pilot)
    wanted = config.cluster_config(run, pilot, on)
    old: Values = {hardening.KEY: hardening.is_in(held)}
    new: Values = {hardening.KEY: on}
    # The arguments name files in the volumes, so the two go together.
    if old != new:
        for at in _SECTIONS.values():
            held.setdefault(at, {})["extraArgs"] = wanted[at]["extraArgs"]
        names = {each["name"] for each in VOLUMES}
        others = [each for each in held["apiServer"].get("extraVolumes") or [] if each["name"] not in names]
        held["apiServer"]["extraVolumes"] = others + VOLUMES * on
    places = {
        f"cluster.extra_args.{name}": (held.setdefault(at, {}), wanted[at], "extraArgs")
        for name, at in _SECTIONS.items()
    }
    places["cluster.extra_args.etcd"] = held["etcd"]["local"], wanted["etcd"]["local"], "extraArgs"
    places["cluster.api_names"] = held["apiServer"], wanted["apiServer"], "certSANs"
    if "cluster.extra_args.api_server" not in target.managed:
        places["cluster.oidc"] = places["cluster.extra_args.api_server"]
    for key in sorted(places.keys() & target.managed):
        there, ours, field = places[key]
        had, has = (
            [
                each if isinstance(each, str) else f"{each['name']}={each['value']}"
                for each in part.get(field, [])
            ]
            for part in (there, ours)
        )
        old[key], new[key] = sorted({*had} - {*has}), sorted({*has} - {*had})
        there[field] = ours.get(field, [])
    patch = {"data": {"ClusterConfiguration": dump_yaml(held)}}
    return Reading(old, new, lambda: Edit(prove=partial(_patch, pilot, path, patch)))


LABELS = Part("set its labels", ("cluster.node_labels", "cluster.labels_by_node"), _labels)
KUBE_PROXY = Part("switch kube-proxy's mode", ("cluster.kube_proxy_mode",), _kube_proxy)
COREDNS = Part("point CoreDNS at the nodes' name servers", ("network.dns",), _coredns)
FOR_JOINERS = Part(
    "tell kubeadm the settings for new nodes",
    (
        *("cluster.api_names", "cluster.oidc", hardening.KEY),
        *(f"cluster.extra_args.{name}" for name in (*_SECTIONS, "etcd")),
    ),
    _for_joiners,
)
