"""Commands that read a release."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import PublicKeyOption, TrustOption

app = new_app("")


@command(
    app,
    "verify",
    "omnia-guest verify dist/latest --key release.pub",
    "omnia-guest verify dist/latest --trust trust.yml --disk /srv/images/guest.qcow2",
)
def verify(
    release: Annotated[Path, typer.Argument(help="The release's folder.")],
    key: PublicKeyOption = None,
    trust: TrustOption = None,
    disk: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this disk, and none in the folder.")
    ] = None,
    supplement: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A later record, scan or withdrawal. Can be repeated."),
    ] = None,
) -> Result:
    """Check a release's signatures and files, offline."""
    from ...core import events
    from ...evidence.release import supplement as supplements
    from ...evidence.release.verify import verify_disk, verify_release
    from ...evidence.signing.trust import load_trust
    from ..common.releases import describe, summarise

    trusted = load_trust(key=key, trust=trust)
    with events.step("Verify the release"):
        verified = verify_release(release, trusted, disks=disk is None)
        verified = supplements.add(verified, supplement or [], trusted)
    result = describe(verified)
    data, show = dict(result.data), list(result.show)
    if disk:
        with events.step("Verify the disk"):
            name = verify_disk(disk, verified)
        data |= {"disk": str(disk), "disks": [name]}
        show.insert(1, f"{disk} is its {name}.")
    if verified.supplements:
        data["supplements"], table = summarise([one for each in verified.supplements for one in each.records])
        show += ["Supplements, which do not change the grade:", table] if table.rows else []
    return Result(data, result.findings, show)


@command(app, "groups", "omnia-guest groups dist/latest --key release.pub", "omnia-guest groups")
def groups(
    release: Annotated[Path | None, typer.Argument(help="The release's folder.")] = None,
    key: PublicKeyOption = None,
    trust: TrustOption = None,
) -> Result:
    """List the functional groups that a release qualifies, and why."""
    from dataclasses import asdict

    from ...evidence.release import watch
    from ...evidence.release.verified import Standing
    from ...evidence.release.verify import verify_release
    from ...evidence.signing.trust import load_trust
    from ...profiles import catalog

    rule = f"Any group but {catalog.FIRST_GROUP} also needs approvals from product and validation."
    if release:
        verified = verify_release(release, load_trust(key=key, trust=trust), disks=False)
        standings, warnings = verified.standings(), [each.as_warning() for each in watch.withdrawn(verified)]
    else:
        warnings = []
        needs = ["a release with a passed record: name its folder, with --key or --trust"]
        standings = [Standing(name, ["a bundled group file"], needs) for name in catalog.group_names()]
    listed = [{**asdict(each), "qualified": each.accepted if release else None} for each in standings]
    rows = [
        [
            each.group,
            "yes" if each.accepted else "no" if release else "unknown",
            f"lacks {'; '.join(each.missing)}" if each.missing else "; ".join(each.evidence),
        ]
        for each in standings
    ]
    return Result({"groups": listed}, warnings, [Table(["group", "qualified", "why"], rows), rule])
