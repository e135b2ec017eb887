"""The whole way from source to release: build, qualify, publish."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ..builder import candidate as builder
from ..builder.contents import advisories
from ..builder.sources.settings import BuildSettings
from ..core import events, files, logs
from ..core.findings import Failure, Finding, errors, raise_on_errors
from ..evidence import layout, publish
from ..evidence.release import grade, profile_versions, verify
from ..evidence.release.verify import Verified
from ..evidence.signing.keys import Signer
from ..evidence.signing.trust import Role, Trust
from ..evidence.statements import vulnerabilities
from ..profiles import catalog
from . import doctor
from .lab import accelerator as accelerators
from .lab.accelerator import Choice
from .lab.host_faults import HostFault
from .recording import records
from .run import Options, qualify
from .scenarios import suites


def release(
    settings: BuildSettings,
    dist: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust | None = None,
    accelerator: Choice = "auto",
) -> Verified:
    """Make a development release. Until its last step, nothing shows in `dist` but a hidden folder."""
    suites.suite(suite)  # only ours qualify a release
    settings = replace(settings, version=publish.development_version(settings.version))
    trust = trust or Trust.of_key(signer.public)
    _check(settings, dist, signer, trust, ("build", "qualify", "release"))
    settings = replace(settings, accelerators=accelerators.in_order(accelerator))
    files.make_folder(dist, 0o755)
    with files.scratch(dist) as work:
        with events.step("build"):
            builder.build(settings, work / "candidate", signer)
        _qualify(work / "candidate", suite, signer, trust, accelerator)
        with events.step("publish"):
            return publish.publish(work / "candidate", dist, signer, trust)


def production_candidate(
    settings: BuildSettings,
    dist: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust,
    accelerator: Choice = "auto",
) -> Verified:
    """Build and qualify, and stop where people must approve. Each need is checked as soon as it shows."""
    with events.step("check what production grade needs"):
        found = foreseen(settings, dist, suite=suite, signer=signer, trust=trust, accelerator=accelerator)
        raise_on_errors(found)
    _check(settings, dist, signer, trust, ("build", "qualify"))
    files.make_folder(dist, 0o755)
    candidate = dist / f"candidate-{settings.version}"
    with events.step("build"):
        builder.build(replace(settings, accelerators=("kvm",)), candidate, signer)
    built = verify.verify_candidate(candidate, trust, disks=False)
    fix = f"`omnia-release advisories show` on {candidate} lists the causes. Remove it to build again."
    raise_on_errors(publish.lacking(grade.missing_from_build(built), fix))
    _qualify(candidate, suite, signer, trust, "kvm")  # never a fall back
    qualified = verify.verify_candidate(candidate, trust, disks=False)
    unapproved = qualified.approvals_missing(catalog.FIRST_GROUP)
    fix = f"Run `omnia-release qualify {candidate} --suite full` on a host with KVM."
    raise_on_errors(publish.lacking([need for need in qualified.missing if need not in unapproved], fix))
    return qualified


def foreseen(
    settings: BuildSettings,
    dist: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust,
    accelerator: Choice = "auto",
) -> list[Finding]:
    """What production grade would lack, as far as it shows before anything is built."""
    found = publish.name_taken(dist, settings.version)
    if signer.development:
        found += publish.lacking(
            [grade.SUPPLIED_KEY], "Make one with `omnia-release keygen`, and give it as KEY."
        )
    product, validation = ({key.hint for key in trust.keys(role)} for role in ("product", "validation"))
    if not (product and validation and len(product | validation) > 1):
        need = "different trusted keys for the roles product and validation"
        found += publish.lacking([need], "List them in a trust file, and give it as TRUST.")
    databases = advisories.describe(settings.advisories or advisories.default_folder())
    fix = "Get the database with `omnia-release advisories fetch`, or `advisories import`."
    found += publish.lacking(vulnerabilities.database_needs(databases, datetime.now(UTC)), fix)
    if settings.offline:
        need = "a comparison with Debian's security suite"
        found += publish.lacking([need], "Leave out --offline; --security-mirror can name a mirror inside.")
    if suite != records.COMPLETE_SUITE:
        found += publish.lacking(["the full suite"], "Leave out SUITE.")
    if (chosen := accelerators.choose(accelerator)).name != "kvm":
        need = f"KVM (emulation: {chosen.reason})"
        found += publish.lacking([need], "Run it on a host where KVM works, and leave out ACCELERATOR.")
    return found


def _check(
    settings: BuildSettings, dist: Path, signer: Signer, trust: Trust, roles: tuple[Role, ...]
) -> None:
    layout.release_name(settings.version)
    for role in roles:
        trust.require(signer.public, role)
    bundled = [catalog.profile(str(path)) for path in catalog.profile_files()]
    raise_on_errors(profile_versions.judge(bundled, profile_versions.released(dist)))
    with events.step("check the host"):
        if lacks := errors(doctor.judge(doctor.gather(dist))):
            faults = (HostFault(each.message, each.fix, each.field or "host") for each in lacks)
            raise Failure(*(fault.findings[0] for fault in faults))


def _qualify(candidate: Path, suite: str, signer: Signer, trust: Trust, accelerator: Choice) -> None:
    options = Options(settings={"accelerator": accelerator})
    try:
        with events.step("qualify"):
            qualify(
                candidate, suite=suite, signer=signer, trust=trust, workdir=logs.folder(), options=options
            )
    except BaseException:
        if (made := candidate / layout.RECORDS).is_dir():
            shutil.copytree(made, logs.folder() / layout.RECORDS, dirs_exist_ok=True)
        raise
