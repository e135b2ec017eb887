"""Commands that keep the advisory database, and scan with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import PublicKeyOption, TrustOption
from .build import Advisories, PolicyOption, Waivers

if TYPE_CHECKING:
    from ...evidence.statements.vulnerabilities import Database

app = new_app("")
advisories = new_app(
    "Keep the local vulnerability database, and scan with it.",
    "omnia-release advisories fetch",
    "omnia-release advisories status",
)
app.add_typer(advisories, name="advisories")
FEED = "https://osv-vulnerabilities.storage.googleapis.com"
_Replace = Annotated[bool, typer.Option("--replace", help="Drop the held advisories that these lack.")]


@command(
    advisories,
    "fetch",
    "omnia-release advisories fetch",
    "omnia-release advisories fetch --advisories usb/osv",
)
def fetch(
    url: Annotated[
        str,
        typer.Option(envvar="OMNIA_GUEST_ADVISORIES_URL", help="What holds Debian/all.zip and Go/all.zip."),
    ] = FEED,
    folder: Advisories = None,
    replace: _Replace = False,
) -> Result:
    """Download OSV's Debian and Go advisories."""
    from ...builder.contents import advisories

    folder = folder or advisories.default_folder()
    return _stored(folder, advisories.fetch(url, folder, replace=replace))


@command(advisories, "import", "omnia-release advisories import usb/osv")
def import_(
    sources: Annotated[
        list[Path], typer.Argument(help="OSV's all.zip files, or folders of those or of JSON records.")
    ],
    folder: Advisories = None,
    replace: _Replace = False,
) -> Result:
    """Add advisories that were carried across an air gap."""
    from ...builder.contents import advisories

    folder = folder or advisories.default_folder()
    return _stored(folder, advisories.store(sources, folder, replace=replace))


@command(advisories, "status", "omnia-release advisories status")
def status(folder: Advisories = None) -> Result:
    """Show the database's size and age, and whether it can earn production grade."""
    from ...builder.contents import advisories

    folder = folder or advisories.default_folder()
    return _stored(folder, advisories.describe(folder))


@command(
    advisories, "scan", "omnia-release advisories scan candidate --key build.key --waivers waivers.vex.json"
)
def scan(
    candidate: Annotated[Path, typer.Argument(help="A candidate. Its disks may be left out.")],
    key: Annotated[Path, typer.Option(help="A private key with the role build.")],
    trust: TrustOption = None,
    folder: Advisories = None,
    waivers: Waivers = None,
    policy: PolicyOption = None,
    offline: Annotated[bool, typer.Option("--offline", help="Do not read Debian's security suite.")] = False,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="A Debian mirror.")] = None,
    security_mirror: Annotated[str | None, typer.Option(metavar="URL", help="Its security archive.")] = None,
) -> Result:
    """Scan a candidate again, with newer advisories or waivers. Nothing is rebuilt."""
    from ...builder.contents import scanning
    from ...builder.sources.settings import BuildSettings
    from ...evidence.signing import keys
    from ...evidence.signing.trust import trust_of_signer
    from ..common.releases import describe

    settings = BuildSettings(
        offline=offline,
        mirror=mirror,
        security_mirror=security_mirror,
        advisories=folder,
        waivers=waivers,
        policy=policy,
    )
    signer = keys.load_signer(key)
    trusted = trust_of_signer(signer, trust)
    return describe(scanning.scan_again(candidate, settings, signer, trusted))


@command(advisories, "show", "omnia-release advisories show candidate --key release.pub")
def show(
    release: Annotated[Path, typer.Argument(help="A release or a candidate.")],
    key: PublicKeyOption = None,
    trust: TrustOption = None,
) -> Result:
    """List what blocks production grade: vulnerabilities, outdated packages and refused licences.

    It also warns of each failed attempt to qualify, so run it before you approve.
    """
    from datetime import UTC, datetime

    from ...evidence.release import grade
    from ...evidence.release.verify import verify_candidate
    from ...evidence.signing.trust import load_trust
    from ..common.releases import scanned

    verified = verify_candidate(release, load_trust(key=key, trust=trust), disks=False)
    scan, refused = verified.scan, verified.entitlement.refused if verified.entitlement else {}
    blocking = scan.blocking(verified.judged_at) if scan else []
    outdated = scan.security_suite.outdated if scan and scan.security_suite else []
    rows = [
        [f.id, f.severity, f.package.name, f.package.version, ", ".join(f.fixed) or None] for f in blocking
    ]
    lines: list[str | Table] = [
        Table(["finding", "severity", "package", "version", "fixed in"], rows)
    ] * bool(rows)
    lines += [
        f"Outdated: {each.source} {each.version}; Debian has {each.security_version}." for each in outdated
    ]
    lines += [f"Refused: {purl}: {reason}." for purl, reason in refused.items()]
    data = {"scan": scan and scan.model_dump(mode="json"), "refused_licences": refused}
    lines += [f"Production grade needs {need}." for need in (scan.doubts(verified.judged_at) if scan else [])]
    counts, sentence = scanned(verified)
    return Result(
        data | {"vulnerabilities": counts}, grade.warnings(verified, datetime.now(UTC)), [*lines, sentence]
    )


def _stored(folder: Path, databases: "Sequence[Database]") -> Result:
    from datetime import UTC, datetime

    from ...core.findings import Finding, Severity, Stage
    from ...evidence.statements.vulnerabilities import database_needs

    needs = database_needs(list(databases), datetime.now(UTC))
    fix = "Fetch or import the whole of OSV's current Debian and Go archives."
    warnings = [
        Finding(Stage.ARTIFACT, f"Production grade needs {need}.", fix, Severity.WARNING, field="advisories")
        for need in needs
    ]
    rows = [
        [d.ecosystem, f"{d.advisories:,}", f"{d.size / 1e6:,.1f} MB", d.newest and d.newest.date()]
        for d in databases
    ]
    data = {
        "folder": str(folder),
        "databases": [each.model_dump(mode="json") for each in databases],
        "missing": needs,
    }
    table = Table(["ecosystem", "advisories", "size", "newest"], rows)
    return Result(data, warnings, [f"In {folder}:", table] if rows else [f"{folder} holds no advisories."])
