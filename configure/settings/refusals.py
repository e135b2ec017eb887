"""The settings that a guest cannot take. They stop a run before any change."""

from collections.abc import Iterator
from contextlib import suppress

from ...core.findings import Failure, Finding, Severity, Stage
from ...inventory.site import Site
from ...inventory.site.kinds import Kind, declarations
from ..guests.guest import Guest, at_once
from ..guests.report import Check
from ..guests.run import Run
from ..images import registry
from . import parts
from .part import Reading, Target

_SEED_ONLY = {key for key, declared, _ in declarations(Site) if declared.kind is Kind.SEED_ONLY}
NEW_VM = (
    "Run `omnia-guest seed`, have the VM re-created with its new seed, and take it in with "
    "`omnia-guest configure --replace`. Or set the key back."
)
_NEWER_DISK = "Replace the VMs with those of a newer release first (`omnia-guest configure --replace`)"


def needs_new_vm(target: Target, reading: Reading) -> list[str]:
    return [
        key
        for key in _SEED_ONLY & target.managed & reading.new.keys()
        if reading.old[key] != reading.new[key]
    ]


async def check(run: Run) -> None:
    """Also reads each file that the settings name, so that a bad one is found now."""
    guests = parts.readable(run, run.guests)
    if (oidc := run.site.cluster.oidc) and oidc.ca:
        registry.authority(oidc.ca, "cluster.oidc")
    for findings in await at_once(map(_of_node, await parts.targets(run, guests))):
        run.report.warnings += [each for each in findings if each.severity is Severity.WARNING]
        run.report.record(
            Check.failed("settings", each) for each in findings if each.severity is Severity.ERROR
        )


async def _of_node(target: Target) -> list[Finding]:
    run, name = target.run, target.guest.hostname
    findings = list(_of_disk(run, target.guest))
    for part in parts.managed(target, parts.OF_HOST):
        reading = await part.read(target)
        differences = {each["key"]: each for each in parts.differences(target, reading)}
        # A cluster gets there one new VM at a time, so the others may differ meanwhile.
        severity = Severity.WARNING if run.options.replace and target.guest.joined else Severity.ERROR
        for key in (seed_only := needs_new_vm(target, reading)):
            message = f"{parts.told(differences[key])} Only a seed can set it."
            findings.append(Finding(Stage.INPUT, message, NEW_VM, severity, name, key))
        if differences and reading.obstacle and not seed_only:
            key, (why, fix) = next(iter(differences)), reading.obstacle
            findings.append(
                Finding(Stage.INPUT, f"{key} cannot be applied. {why}", fix, node=name, field=key)
            )
    return findings + await left_as_seeded(target)


def _of_disk(run: Run, guest: Guest) -> Iterator[Finding]:
    site, features = run.site, guest.manifest.features
    for key, wanted, feature, lack, instead in (
        (
            "omnia.share",
            site.omnia.share,
            "nfs",
            "NFS client",
            "leave it out and set `omnia.find_share: false`",
        ),
        (
            "cluster.kube_proxy_mode",
            site.cluster.kube_proxy_mode == "iptables",
            "iptables-proxy",
            "iptables for kube-proxy",
            "leave it out",
        ),
    ):
        if wanted and feature not in features:
            message, fix = (
                f"{key} cannot be applied: its disk has no {lack}.",
                f"{_NEWER_DISK}, or {instead}.",
            )
            yield Finding(Stage.INPUT, message, fix, node=guest.hostname, field=key)
    if site.omnia.authorized_keys and "omnia-tools" not in features:
        message = "Root has kubectl, but this disk has no helm, ping or Python's kubernetes."
        yield Finding(
            Stage.INPUT, message, f"{_NEWER_DISK}.", Severity.WARNING, guest.hostname, "omnia.authorized_keys"
        )
    founding = site.is_control_plane and not any(each.joined for each in run.guests)
    if (
        founding
        and site.cluster.cni == "external"
        and not site.cluster.kube_proxy_mode
        and "iptables-proxy" not in features
    ):
        message = "This disk's kube-proxy has only nftables, which crashes some Calico releases."
        fix = "Create the VMs from a newer release, or set the key to nftables."
        yield Finding(Stage.INPUT, message, fix, Severity.WARNING, guest.hostname, "cluster.kube_proxy_mode")


async def left_as_seeded(target: Target) -> list[Finding]:
    """A key that was never applied may be one that the site has dropped, or one that only a flag set."""
    findings = []
    for part in (part for part in parts.OF_HOST if part.seeded and not target.managed.issuperset(part.keys)):
        with suppress(Failure):  # such as no default key on this machine
            reading = await part.read(target)
            for key in reading.new.keys() - target.managed:
                if reading.old[key] and reading.old[key] != reading.new[key]:
                    message = f"The site does not set {key}, so it stays {parts.shown(reading.old[key])}."
                    fix = "Set the key to that, or to what you want. An empty list takes the values away."
                    findings.append(
                        Finding(Stage.INPUT, message, fix, Severity.WARNING, target.guest.hostname, key)
                    )
    return findings
