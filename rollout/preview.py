"""All that `plan` shows."""

from dataclasses import dataclass
from pathlib import Path

from ..core.findings import Finding, Severity, Stage, raise_on_errors
from ..evidence.signing.trust import load_trust
from ..inventory.places import capped
from .planning.partitions import Partitions, from_slurm_conf
from .planning.plan import Plan, irreversibility, make_plan
from .planning.settings import Settings
from .update import signing
from .update.manifest import Manifest


@dataclass(frozen=True)
class Preview:
    plan: Plan
    manifest: Manifest | None
    verified: bool  # the manifest's signature
    partitions: Partitions | None
    consents: list[str]  # the flags that a run needs
    findings: list[Finding]


def preview(settings: Settings, update: Path | None, slurm_conf: Path | None, *, live: bool) -> Preview:
    """With no key to trust, the manifest is read as a draft, so that its author can see its effect."""
    manifest, verified, findings = None, bool(update and (settings.key or settings.trust)), []
    if update and verified:
        manifest = signing.open_signed(update, load_trust(key=settings.key, trust=settings.trust)).manifest
    elif update:
        manifest = signing.load_manifest(update)
        message = f"The signature of {update} was not checked. A run refuses an unsigned manifest."
        findings.append(Finding(Stage.ARTIFACT, message, "Give --key or --trust.", Severity.WARNING))
    plan = make_plan(settings, manifest)
    consents = [*plan.consents, *(irreversibility(manifest) if manifest else [])]
    findings += [*plan.warnings, *(each.finding(Severity.WARNING) for each in consents)]
    partitions = from_slurm_conf(slurm_conf) if slurm_conf else None
    if live:
        partitions = _ask(settings, plan)
    hostnames = {name: host for host, name in settings.slurm.names.items()}
    partitions = partitions and {
        key: {hostnames.get(each, each) for each in nodes} for key, nodes in partitions.items()
    }
    return Preview(
        plan, manifest, verified, partitions, sorted({each.flag for each in consents}), capped(findings)
    )


def _ask(settings: Settings, plan: Plan) -> Partitions:
    from .drivers import openchami, site, slurm  # they bring in Ansible, which a plan from files never needs

    members = [member for unit in plan.units.values() for member in unit]
    raise_on_errors(capped([each.finding() for each in openchami.disagreements(members, settings.openchami)]))
    with site.reach(settings) as reached:
        return slurm.Slurm(reached, plan.slurm_host).partitions()
