"""What can be said about a site's workers, images and add-ons before any guest is touched."""

from collections.abc import Iterator

from ...core.findings import Failure, Finding, Severity, Stage, errors
from ...inventory.site import Site
from ..cluster import skew
from ..guests.report import Check
from ..guests.run import Run
from ..images import registry
from . import listing


def check_input(run: Run) -> list[Finding]:
    """The errors. Warnings go to the report."""
    found = list(check(run.site, [each.kubernetes_version for each in run.admitted.releases]))
    run.report.warnings += [finding for finding in found if finding.severity is Severity.WARNING]
    return errors(found)


async def check_charts(run: Run) -> None:
    """What only a guest can say: whether it has Helm, and whether Helm takes each chart and its values."""
    states = run.report.nodes
    guests = [g for g in run.guests if g.read_manifest() and states[g.hostname].configuration != "foreign"]
    for guest in sorted(guests, key=lambda each: not each.joined)[:1]:
        try:
            listing.warn_once(run, listing.remarks(run.site, await listing.rendered(run, guest), False))
        except Failure as failure:
            run.report.record(Check.failed("addons", each) for each in failure.findings)


def check(site: Site, kubernetes_versions: list[str]) -> Iterator[Finding]:
    """`kubernetes_versions` are those of the releases that the site trusts."""
    yield from _network(site)
    # The guests say which release they are from, so one that fits is enough here.
    if (stated := site.workers.version) and not any(skew.fits(stated, each) for each in kubernetes_versions):
        yield from skew.of_workers(stated, kubernetes_versions)
    if site.omnia_workers or site.workers.version:
        yield from without_repository(site)
    try:
        if not listing.releases(addons := listing.written(site)):  # a chart is yet to be rendered
            yield from listing.remarks(site, addons, defaults=False)
    except Failure as failure:
        yield from failure.findings
    try:
        if site.images.ca:
            registry.authority(site.images.ca)
    except Failure as failure:
        yield from failure.findings


def without_repository(site: Site) -> Iterator[Finding]:
    if not site.images.repository:
        message = "The site names no image repository, so workers cannot pull kube-proxy."
        fix = (
            "Set images.repository and run `omnia-guest images push`, or load `images export` on each worker."
        )
        yield Finding(Stage.INPUT, message, fix, Severity.WARNING, field="images.repository")


def _network(site: Site) -> Iterator[Finding]:
    cni, named = site.cluster.cni, site.addons.network
    use_external = "Set `cluster.cni: external`, and list Omnia's Calico manifest in `addons.network`."
    if cni == "builtin" and site.omnia_workers:
        message = (
            f"The mapping has Kubernetes workers, such as {site.omnia_workers[0].hostname}, "
            "and the built-in pod network spans only the control plane."
        )
        yield Finding(Stage.INPUT, message, use_external, field="cluster.cni", expected="external", found=cni)
    elif cni == "builtin" and named:
        message = "addons.network names a pod network, but cluster.cni is builtin."
        fix = "Set `cluster.cni: external`, or remove addons.network."
        yield Finding(Stage.INPUT, message, fix, field="cluster.cni", expected="external", found=cni)
    elif cni == "external" and not named:
        message = "cluster.cni is external, and no manifest is named for it, so no node would become Ready."
        fix = "List the pod network's manifests, such as Omnia's Calico, in `addons.network`."
        yield Finding(Stage.INPUT, message, fix, field="addons.network")
