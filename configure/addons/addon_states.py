"""Say how each add-on is doing. The control plane's own readiness never depends on it."""

from contextlib import suppress
from typing import Any

from ...core.findings import Stage
from ..guests.guest import Guest
from ..guests.kube import Object, Unanswered, is_ready
from ..guests.run import Run
from ..images.manifests import Addon, Workload
from . import applying, listing
from .charts import Release

WAITING = "waiting-for-worker"


async def report_all(run: Run, pilot: Guest | None) -> None:
    if not (run.site.addons.network or run.site.addons.manifests):
        listing.warn_once(run, listing.remarks(run.site, [], defaults=False))
        return
    with suppress(Unanswered):
        if pilot:
            await report(run, pilot, await listing.wanted(run, pilot))
            return
    message = "No API server could say how the add-ons are doing."
    run.report.warn(Stage.APPLICATION, message, "Run `omnia-guest status` again.", field="addons")


async def report(run: Run, pilot: Guest, addons: list[Addon]) -> None:
    done = await applying.count_applied(pilot, addons)
    held = done < len(addons) and await applying.held_up(pilot, addons, done)
    has_worker = await applying.has_worker(pilot)
    entries = []
    for index, addon in enumerate(addons):
        if not (live := await applying.deployed(pilot, addon) or (addon if index < done else None)):
            entries.append(_entry(addon, WAITING if held else "not-applied", None))
            continue
        workloads = [_workload(each, await pilot.api.get(_path(each)), has_worker) for each in live.workloads]
        states = {each["state"] for each in workloads}
        state = next((state for state in ("not-ready", WAITING) if state in states), "ready")
        entries.append(_entry(addon, state, workloads))
    run.report.more["addons"] = entries
    for entry in entries:
        _warn(run, entry)


def _entry(addon: Addon, state: str, workloads: list[dict[str, Any]] | None) -> dict[str, Any]:
    entry = {"file": str(addon.path), "applied": workloads is not None, "state": state}
    if isinstance(addon, Release):
        entry["release"] = {key: getattr(addon, key) for key in ("name", "namespace", "chart", "version")}
    return entry | {"workloads": workloads or []}


def _path(workload: Workload) -> str:
    root = "/api" if workload.api_version == "v1" else "/apis"
    kinds = f"{workload.kind.lower()}s"
    return f"{root}/{workload.api_version}/namespaces/{workload.namespace}/{kinds}/{workload.name}"


def _workload(workload: Workload, item: Object, has_worker: bool) -> dict[str, Any]:
    ready, wanted = _counts(workload.kind, item)
    if workload.needs_worker and not has_worker and (ready < wanted or workload.kind == "DaemonSet"):
        state = WAITING
    else:
        state = "ready" if ready >= wanted else "not-ready"
    about = {"kind": workload.kind, "namespace": workload.namespace, "name": workload.name}
    return about | {"ready": ready, "wanted": wanted, "state": state}


def _counts(kind: str, item: Object) -> tuple[int, int]:
    spec, status = item.get("spec", {}), item.get("status", {})
    if kind == "CronJob":
        return 0, 0
    if kind == "Pod":
        return int(is_ready(item) or status.get("phase") == "Succeeded"), 1
    if kind == "Job":
        return status.get("succeeded", 0), spec.get("completions", 1)
    if kind == "DaemonSet":
        # Until its controller has looked at it, it claims to want no pod.
        wanted = status.get("desiredNumberScheduled", 0) if status.get("observedGeneration") else 1
        return status.get("numberReady", 0), wanted
    return status.get("readyReplicas", 0), spec.get("replicas", 1)


def _warn(run: Run, entry: dict[str, Any]) -> None:
    if not entry["applied"]:
        waits = entry["state"] == WAITING
        message = "It is not applied yet" + (
            ": that needs a webhook or a hook on a worker." if waits else " as it now is."
        )
        fix = f"Run `omnia-guest configure`{' once a worker has joined' if waits else ''}."
    elif idle := [each for each in entry["workloads"] if each["state"] == "not-ready"]:
        names = (f"{each['kind']} {each['name']} ({each['ready']} of {each['wanted']})" for each in idle)
        message = f"Not ready: {', '.join(names)}."
        fix = f"If that lasts, see `kubectl -n {idle[0]['namespace']} describe pods`."
    else:
        return
    run.report.warn(Stage.APPLICATION, message, fix, field="addons", file=entry["file"])
