"""Apply the site's add-on files in order.

The cluster records which files were applied. One is applied again only if it changed, an object of
it is gone, or an earlier one is applied, so that a rerun never undoes what controllers have set.
"""

import re
from functools import cache, partial
from math import inf

from ...core import events, wait
from ...core.findings import Failure, Finding, Stage
from ...core.process import Completed
from ...core.secrets import redact
from ..cluster import kubeadm
from ..cluster.decide import Plan
from ..guests.guest import Guest
from ..guests.kube import is_ready
from ..guests.run import Run
from ..images import manifests, node_images
from ..images.manifests import Addon
from . import system_pods

RECORD = "/api/v1/namespaces/kube-system/configmaps/omnia-guest-addons"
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
    record = (await system_pods.read(pilot, RECORD)).get("data", {}) if pilot.joined and addons else {}
    digests = record.get("applied", "").split() if record.get("format") == "1" else []
    for index, addon in enumerate(addons):
        if digests[index : index + 1] != [addon.digest] or (await _kubectl(pilot, addon, "get")).returncode:
            return index
    return len(addons)


async def has_worker(pilot: Guest) -> bool:
    async for node in system_pods.workers(pilot):
        if is_ready(node):
            return True
    return False


async def held_up(pilot: Guest, addons: list[Addon], index: int) -> bool:
    """Whether a file needs a webhook that cannot run before a worker has joined, as MetalLB's pools do."""
    waiting = any(each.needs_worker for addon in addons[: index + 1] for each in addon.workloads)
    if not (waiting and pilot.joined) or await has_worker(pilot):
        return False
    return _WEBHOOK in (await _kubectl(pilot, addons[index], *_APPLY, "--dry-run=server")).stderr


async def require_images(run: Run, plan: Plan) -> None:
    network = [manifests.read(path) for path in run.site.addons.network]
    settled = await count_applied(plan.pilot, network) == len(network)
    await node_images.require(run, [each for each in run.guests if not (settled and each.joined)], network)


async def apply_network(run: Run, pilot: Guest) -> None:
    await apply(run, pilot, [manifests.read(path) for path in run.site.addons.network])


async def apply_others(run: Run, pilot: Guest) -> None:
    await apply(run, pilot, manifests.of_site(run.site), start=len(run.site.addons.network))


async def apply(run: Run, pilot: Guest, addons: list[Addon], start: int = 0) -> None:
    """Those before `start` had their turn earlier in this run."""
    if start == len(addons):
        return
    done = await count_applied(pilot, addons)
    if done < start and not run.imagined:
        return  # One of them is held up, and the order must hold.
    for index in range(max(start, done), len(addons)):
        if await held_up(pilot, addons, index):
            return
        what = f"apply the add-on {addons[index].path.name}"
        await run.change(pilot, what, partial(_apply, run, pilot, addons, index))
        if not run.imagined and not await _recorded(pilot, addons[index]):
            return


async def _apply(run: Run, pilot: Guest, addons: list[Addon], index: int) -> None:
    addon = addons[index]
    await _record(pilot, addons[:index])
    soon, at_last = wait.Deadline(run.pace.recheck), wait.Deadline(run.pace.start)
    tell = cache(events.note)  # once

    async def ended() -> bool:
        if not (done := await _kubectl(pilot, addon, *_APPLY)).returncode:
            await _record(pilot, addons[: index + 1])
            return True
        if _WEBHOOK in done.stderr:
            if await held_up(pilot, addons, index):
                return True
            hopeless = at_last.passed  # its pod may still be starting
        else:
            hopeless = soon.passed or not _PASSING.search(done.stderr)
        if hopeless:
            said = "\n".join(line[:400] for line in redact(done.stderr).splitlines()[:15])
            message = f"The cluster did not accept this add-on, so no later one was applied.\n{said}"
            fix = "Correct the file, or the order of `addons`, and run again, which resumes here."
            raise Failure(Finding(Stage.APPLICATION, message, fix, field="addons", file=str(addon.path)))
        tell(f"waiting for what {addon.path.name} depends on")
        return False

    await wait.until_async(ended, timeout=inf, interval=run.pace.poll * 4)  # it has two deadlines of its own


async def _record(pilot: Guest, applied: list[Addon]) -> None:
    item = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": RECORD.rpartition("/")[2], "namespace": "kube-system"},
        "data": {"format": "1", "applied": "\n".join(addon.digest for addon in applied)},
    }
    await kubeadm.retried(pilot, partial(pilot.api.apply, RECORD, item))


async def _recorded(pilot: Guest, addon: Addon) -> bool:
    return addon.digest in (await system_pods.read(pilot, RECORD))["data"]["applied"]


async def _kubectl(pilot: Guest, addon: Addon, *words: str) -> Completed:
    """On standard input, as a manifest may hold secrets."""
    argv = (*pilot.api.kubectl, *words, "--output=name", "--filename=-")
    return await pilot.remote.run(*argv, stdin=addon.text, check=False)
