"""The site's add-ons as the cluster is to get them: charts rendered, and Omnia's defaults filled in."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from ...core.findings import Failure, Finding, Severity, Stage, raise_on_errors
from ...inventory.site import Site
from ...inventory.site.addons import Chart
from ..guests.guest import Guest
from ..guests.run import Run
from ..images import manifests
from ..images.manifests import Addon
from ..images.yaml_nodes import fault, items_at, text_at
from . import calico, charts, helm, metallb, omnia_files, record
from .charts import Release

# A run asks several times. Rendering is slow, and need not give the same text twice.
_rendered: "WeakKeyDictionary[Guest, list[Addon]]" = WeakKeyDictionary()


def written(site: Site) -> list[Addon]:
    """In the order to apply them. No guest is needed."""
    addons = manifests.read_each(_read, (*site.addons.network, *site.addons.manifests))
    taken = set()
    for each in releases(addons):
        if (each.name, each.namespace) in taken:
            message = f"The release {each.name} is listed twice for the namespace {each.namespace}."
            raise fault(each.path, None, message, "Give one of the two entries in site.yml another `name`.")
        taken.add((each.name, each.namespace))
    return addons


def releases(addons: Sequence[Addon]) -> list[Release]:
    return [each for each in addons if isinstance(each, Release)]


async def wanted(run: Run, pilot: Guest) -> list[Addon]:
    """The site's entries, and after them the pool, if it gets one."""
    site, addons = run.site, await rendered(run, pilot)
    defaults = site.addons.omnia_defaults
    if defaults is None:
        defaults = bool(addons) and (await record.read(pilot)).omnia_defaults
    prefix = pilot.nic.prefix if site.network.dhcp else site.network.prefix
    warn_once(run, remarks(site, addons, defaults))
    return with_defaults(site, addons, prefix, defaults)


def with_defaults(site: Site, addons: Sequence[Addon], prefix: int, defaults: bool) -> list[Addon]:
    found = list(addons)
    for index, addon in enumerate(addons):
        if defaults and not isinstance(addon, Release) and any(calico.undecided(addon)):
            method = calico.method(omnia_files.subnets(site, prefix), site.cluster.vip)
            found[index] = calico.with_method(addon, method)
    if (
        site.omnia.pool
        and not metallb.obstacle(addons)
        and (defaults or omnia_files.pool_is_the_sites_own(site))
    ):
        found.append(metallb.pool(addons, site.omnia.pool))
    return found


def remarks(site: Site, addons: Sequence[Addon], defaults: bool) -> Iterator[Finding]:
    if (obstacle := metallb.obstacle(addons)) and omnia_files.pool_is_the_sites_own(site):
        message = f"{metallb.KEY} is not used: {obstacle[0]}."
        yield Finding(Stage.INPUT, message, obstacle[1], Severity.WARNING, field=metallb.KEY)
    for each in releases(addons):
        if defaults and any(calico.undecided(each)):
            message = "Calico may take any address of a node, the VIP too: a chart is installed as it is."
            fix = f"Have its values set {calico.VARIABLE} to kubernetes-internal-ip."
            yield Finding(Stage.INPUT, message, fix, Severity.WARNING, field="addons", file=str(each.path))


def warn_once(run: Run, findings: Iterator[Finding]) -> None:
    run.report.warnings += [each for each in findings if each not in run.report.warnings]


async def rendered(run: Run, guest: Guest) -> list[Addon]:
    """Changes nothing, and needs no cluster."""
    if guest not in _rendered:
        addons = written(run.site)
        if listed := releases(addons):
            raise_on_errors(_without_helm(run, listed))
            await _render(guest, addons)
        _rendered[guest] = addons
    return _rendered[guest]


async def _render(guest: Guest, addons: list[Addon]) -> None:
    live = guest.joined and (await guest.api.readyz()).ok
    served = await guest.remote.run(*guest.api.kubectl, "api-versions", check=False) if live else None
    apis, findings = set(served.stdout.split() if served else ()), []
    for index, addon in enumerate(addons):
        if isinstance(addon, Release):
            try:
                addons[index] = await helm.render(guest, addon, sorted(apis), live=live)
            except Failure as failure:
                if failure.findings[0].stage is not Stage.INPUT:
                    raise
                findings += failure.findings
        apis.update(_defined_by(addons[index]))
    raise_on_errors(findings)


def _read(entry: Path | Chart) -> Addon:
    if isinstance(entry, Chart):
        return charts.read(entry)
    return charts.read(Chart(chart=entry)) if charts.names_a_chart(entry) else manifests.read(entry)


def _without_helm(run: Run, listed: list[Release]) -> Iterator[Finding]:
    """Any node may come to hold the VIP, where Omnia runs `helm`."""
    disks = {guest.hostname: guest.read_manifest() for guest in run.guests}
    lacking = [name for name, manifest in disks.items() if manifest and "helm" not in manifest.features]
    for each in listed if lacking else ():
        message = f"The chart {each.chart} cannot be installed: the disk of {', '.join(lacking)} has no Helm."
        fix = "Replace the VMs with those of a newer release first, or list what `helm template` makes of it."
        yield Finding(Stage.INPUT, message, fix, field="addons", file=str(each.path))


def _defined_by(addon: Addon) -> Iterator[str]:
    """As a template asks for them in `.Capabilities.APIVersions`."""
    for item in (each for each in addon.objects if text_at(each, "kind") == "CustomResourceDefinition"):
        for version in items_at(item, "spec", "versions"):
            api = f"{text_at(item, 'spec', 'group')}/{text_at(version, 'name')}"
            yield from (api, f"{api}/{text_at(item, 'spec', 'names', 'kind')}")
