"""Where `configure` and `status` take up images, add-ons and other releases, in the order of a run."""

from contextlib import suppress

from ...core.findings import Finding, Severity, Stage, errors
from ..guest import Guest, at_once
from ..kube import Unanswered
from ..phases.decide import Plan
from ..run import Run
from . import (
    addon_states,
    addons,
    manifests,
    node_images,
    registry,
    replacement,
    site_checks,
    snapshots,
    system_pods,
)


def check_input(run: Run) -> list[Finding]:
    """The errors. Warnings go to the report."""
    found = list(site_checks.check(run.site, [each.kubernetes_version for each in run.admitted.releases]))
    run.report.warnings += [finding for finding in found if finding.severity is Severity.WARNING]
    return errors(found)


async def before_changes(run: Run, plan: Plan) -> None:
    await replacement.check_skew(run, plan)
    if network := _network(run):
        settled = await addons.count_applied(plan.pilot, network) == len(network)
        await node_images.require(
            run, [each for each in run.guests if not (settled and each.joined)], network
        )
    if plan.replaced:
        await snapshots.before_replacing(run, plan.pilot)
    await at_once(registry.point_at(run, guest) for guest in run.guests)


async def before_joins(run: Run, pilot: Guest) -> None:
    await system_pods.align(run, pilot)
    await addons.apply(run, pilot, _network(run))


async def before_join(run: Run, pilot: Guest, joiner: Guest) -> None:
    await replacement.announce(run, pilot, joiner)


async def after_finish(run: Run, pilot: Guest) -> None:
    await addons.apply(run, pilot, manifests.of_site(run.site), start=len(run.site.addons.network))


async def report(run: Run, pilot: Guest | None) -> None:
    if not (listed := manifests.of_site(run.site)):
        return
    with suppress(Unanswered):
        if pilot:
            await addon_states.report(run, pilot, listed)
            return
    message = "No API server could say how the add-ons are doing."
    run.report.warn(Stage.APPLICATION, message, "Run `omnia-guest status` again.", field="addons")


def _network(run: Run) -> list[manifests.Addon]:
    return [manifests.read(path) for path in run.site.addons.network]
