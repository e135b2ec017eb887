"""Apply the site's add-ons in order.

The cluster records which files were applied. One is applied again only if it changed, an object of
it is gone, or an earlier one is applied, so that a rerun never undoes what controllers have set.
A chart's record is its release, and an earlier add-on is no reason to run its hooks again.
"""

import re
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import Any

from ...core import events, wait
from ...core.findings import Failure, Finding, Stage
from ...core.process import Completed
from ...core.secrets import redact
from ..cluster.decide import Plan
from ..guests.guest import Guest
from ..guests.kube import is_ready
from ..guests.run import Run
from ..images import node_images
from ..images.manifests import Addon
from . import helm, listing, metallb, record, system_pods
from .charts import Release
from .record import RECORD as RECORD
from .record import Record

_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=omnia-guest")
_WEBHOOK = "failed calling webhook"
# What goes away by itself: a definition being registered, or an API server that is busy or restarting.
_PASSING = re.compile(
    "no matches for kind|could not find the requested resource|error looking up service account"
    "|connection refused|unable to handle the request|timed? ?out|leader changed",
    re.IGNORECASE,
)


async def count_applied(pilot: Guest, addons: list[Addon]) -> int:
    """How many, from the first, are in the cluster as they are in their files."""
    digests = (await record.read(pilot)).digests if addons else ()
    for index, addon in enumerate(addons):
        if isinstance(addon, Release):
            if not await deployed(pilot, addon):
                return index
        elif (
            digests[index : index + 1] != (addon.digest,) or (await _kubectl(pilot, addon, "get")).returncode
        ):
            return index
    return len(addons)


async def deployed(pilot: Guest, addon: Addon) -> Release | None:
    """A chart as Helm applied it, if that was from these files and none of its objects is gone."""
    if not isinstance(addon, Release) or (text := await helm.installed(pilot, addon)) is None:
        return None
    live = helm.with_text(addon, text)
    return None if live.objects and (await _kubectl(pilot, live, "get")).returncode else live


async def has_worker(pilot: Guest) -> bool:
    async for node in system_pods.workers(pilot):
        if is_ready(node):
            return True
    return False


async def held_up(pilot: Guest, addons: list[Addon], index: int) -> bool:
    """Whether it needs a webhook, as MetalLB's pools do, or a chart's hook, that only a worker can run."""
    hooks = _hooks(addons[index : index + 1])
    if any(each.needs_worker for addon in hooks for each in addon.workloads):
        return not await has_worker(pilot)
    waiting = any(each.needs_worker for addon in addons[: index + 1] for each in addon.workloads)
    if not (waiting and pilot.joined) or await has_worker(pilot):
        return False
    return await _lacks_webhook(pilot, addons[index])


async def require_images(run: Run, plan: Plan) -> None:
    network = await _network(run, plan.pilot)
    settled = await count_applied(plan.pilot, network) == len(network)
    guests = [each for each in run.guests if not (settled and each.joined)]
    await node_images.require(run, guests, network if settled else network + _hooks(network))


async def apply_network(run: Run, pilot: Guest) -> None:
    await apply(run, pilot, await _network(run, pilot))


async def apply_others(run: Run, pilot: Guest) -> None:
    await apply(run, pilot, await listing.wanted(run, pilot), start=len(run.site.addons.network))


async def apply(run: Run, pilot: Guest, addons: list[Addon], start: int = 0) -> None:
    """Those before `start` had their turn earlier in this run."""
    if start == len(addons):
        return
    done = await count_applied(pilot, addons)
    if done < start and not run.imagined:
        return  # One of them is held up, and the order must hold.
    for index in range(max(start, done), len(addons)):
        if await deployed(pilot, addon := addons[index]):
            continue
        if await held_up(pilot, addons, index):
            return
        what = f"apply the add-on {_label(addon)}"
        await run.change(
            pilot, what, partial(_apply, run, pilot, addons, index), await _changed(pilot, addon)
        )
        if not run.imagined and addon.digest not in (await record.read(pilot)).digests:
            return


async def _apply(run: Run, pilot: Guest, addons: list[Addon], index: int) -> None:
    addon = addons[index]
    defaults = run.site.addons.omnia_defaults or (await record.read(pilot)).omnia_defaults
    before = Record(tuple(each.digest for each in addons[:index]), defaults)
    await record.write(pilot, before)
    soon, at_last = wait.Deadline(run.pace.recheck), wait.Deadline(run.pace.start)
    tell = cache(events.note)  # once
    done = Completed(0, "", "")

    async def ended() -> bool:
        nonlocal done
        if not isinstance(addon, Release):
            done = await _kubectl(pilot, addon, *_APPLY)
        elif _WEBHOOK not in done.stderr or not await _lacks_webhook(pilot, addon):
            done = await helm.install(pilot, addon)  # not in vain again: each try is a revision
        if not done.returncode:
            await record.write(pilot, replace(before, digests=(*before.digests, addon.digest)))
            return True
        if _WEBHOOK in done.stderr:
            if await held_up(pilot, addons, index):
                return True
            hopeless = at_last.passed  # its pod may still be starting
        else:
            hopeless = soon.passed or not _PASSING.search(done.stderr)
        if hopeless:
            said = helm.masked(addon, done.stderr) if isinstance(addon, Release) else redact(done.stderr)
            said = "\n".join(line[:400] for line in said.splitlines()[:15])
            message = f"The cluster did not accept this add-on, so no later one was applied.\n{said}"
            fix = "Correct the file, or the order of `addons`, and run again, which resumes here."
            where: dict[str, Any] = {"field": "addons", "file": str(addon.path)}
            if str(addon.path) == metallb.KEY:
                where, fix = {"field": metallb.KEY}, "Correct it, or remove the pools that it overlaps."
            raise Failure(Finding(Stage.APPLICATION, message, fix, **where))
        tell(f"waiting for what {_label(addon)} depends on")
        return False

    await wait.until_async(ended, timeout=inf, interval=run.pace.poll * 4)  # it has two deadlines of its own


async def _network(run: Run, pilot: Guest) -> list[Addon]:
    return (await listing.wanted(run, pilot))[: len(run.site.addons.network)]


def _hooks(addons: list[Addon]) -> list[Addon]:
    return [each.hooks for each in listing.releases(addons) if each.hooks]


def _label(addon: Addon) -> str:
    return f"{addon.namespace}/{addon.name}" if isinstance(addon, Release) else addon.path.name


async def _changed(pilot: Guest, addon: Addon) -> list[dict[str, Any]]:
    """Only what is never a secret."""
    found: list[tuple[str, str | None, str]] = []
    if isinstance(addon, Release):
        found.append((f"{_label(addon)} chart version", await helm.version(pilot, addon), addon.version))
    for each in addon.settings:
        item = await system_pods.read(pilot, each.held_by) if pilot.joined else {}
        found.append((each.key, each.read(item) if item else None, each.value))
    return [{"key": key, "old": old, "new": new} for key, old, new in found if old != new]


async def _lacks_webhook(pilot: Guest, addon: Addon) -> bool:
    return _WEBHOOK in (await _kubectl(pilot, addon, *_APPLY, "--dry-run=server")).stderr


async def _kubectl(pilot: Guest, addon: Addon, *words: str) -> Completed:
    """On standard input, as a manifest may hold secrets."""
    words = (*words, "--output=name", "--filename=-")
    if isinstance(addon, Release):
        return await helm.kubectl(pilot, addon, *words)
    return await pilot.remote.run(*pilot.api.kubectl, *words, stdin=addon.text, check=False)
