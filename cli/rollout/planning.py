"""Commands that come before a rollout."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.app import Result, Table, command, new_app
from .options import SettingsOptions

if TYPE_CHECKING:
    from ...rollout.planning.partitions import Partitions
    from ...rollout.planning.plan import Member, Units
    from ...rollout.update.manifest import Manifest

app = new_app("")


@command(
    app,
    "plan",
    "omnia-rollout plan --mapping pxe_mapping_file.csv --slurm-conf slurm.conf",
    "omnia-rollout plan --settings rollout.yml --update update.yml --live",
)
def plan(
    options: SettingsOptions,
    update: Annotated[Path | None, typer.Option(help="An update manifest: show what each node gets.")] = None,
    slurm_conf: Annotated[Path | None, typer.Option(help="Take the partitions from this slurm.conf.")] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Ask Slurm for partitions, and OpenCHAMI to agree.")
    ] = False,
) -> Result:
    """Show the SUs in rollout order. Without --live it connects to nothing."""
    from contextlib import nullcontext

    from ...core import events
    from ...rollout.preview import preview
    from ...rollout.update.values import fold

    settings = options.load()
    with events.step("Ask Slurm and OpenCHAMI") if live else nullcontext():
        found = preview(settings, update, slurm_conf, live=live)
    data, show = describe_units(found.plan.units, found.manifest, found.partitions)
    protected = [row.to_json() for row in found.plan.protected]
    if protected:
        show.append(
            f"Never drained or rebooted as compute: {fold(row.hostname for row in found.plan.protected)}"
        )
    if found.plan.untargeted:
        show.append(f"Skipped, or not in the manifest: {fold(found.plan.untargeted)}")
    if found.partitions is None:
        show.append("For each SU's share of each partition, add --slurm-conf FILE or --live.")
    if found.manifest and found.manifest.oim:
        show.append(f"The OIM pair gets: {found.manifest.oim.update.describe()}")
    about = found.manifest and {
        **found.manifest.model_dump(include={"name", "source", "target"}),
        **{"verified": found.verified, "irreversible": found.manifest.irreversible},
    }
    more = {
        "protected": protected,
        "untargeted": found.plan.untargeted,
        "consents": found.consents,
        "update": about,
    }
    return Result(data | more, found.findings, show)


@command(app, "preflight", "omnia-rollout preflight --update update.yml")
def preflight(
    options: SettingsOptions,
    update: Annotated[Path | None, typer.Option(help="The signed update manifest.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Try only access: the servers, one node and OpenCHAMI.")
    ] = False,
) -> Result:
    """Try all that a rollout will need at this site, and report all that is missing. It changes nothing."""
    from ...rollout.preflight import NOT_TRIED, preflight

    tried = preflight(options.load(), update, quick=quick)
    table = Table(["check", "result"], [*tried.results.items()])
    return Result(
        {"checks": tried.results}, tried.findings, [table, f"Only a rollout can show: {NOT_TRIED}."]
    )


@command(app, "sign", "omnia-rollout sign update.yml --key release.key")
def sign(
    manifest: Annotated[Path, typer.Argument(help="The update manifest.")],
    key: Annotated[Path, typer.Option(help="A private key: a file or a PKCS #11 URI.")],
    ca: Annotated[Path | None, typer.Option(help="The CA of the server that holds the boot files.")] = None,
) -> Result:
    """Check a manifest, pin each artifact by its digest, and sign the whole."""
    from ...core import events
    from ...core.findings import Severity
    from ...evidence.signing.keys import load_signer
    from ...rollout.planning import plan
    from ...rollout.update import signing

    signer = load_signer(key)  # in no step, whose display would hide a passphrase prompt
    with events.step("Read the artifacts and sign"):
        update, bundle = signing.sign(manifest, signer, ca), signing.bundle_path(manifest)
    rows = [[digest, location] for location, digest in update.digests.items()]
    warnings = [each.finding(Severity.WARNING) for each in plan.irreversibility(update.manifest)]
    data = {
        "bundle": str(bundle),
        "digests": dict(update.digests),
        "irreversible": update.manifest.irreversible,
    }
    return Result(data, warnings, [Table(["sha256", "of"], rows), f"Signed: {bundle}"])


def describe_units(
    units: "Units", manifest: "Manifest | None", partitions: "Partitions | None" = None
) -> tuple[dict[str, Any], list[str | Table]]:
    from ...rollout.planning.partitions import shares
    from ...rollout.update.values import fold

    listed, rows = [], []
    for name, members in units.items():
        alike: dict[tuple[str, str | None, str | None], list[Member]] = {}
        for member in members:
            alike.setdefault((member.functional_group, member.domain, member.entry), []).append(member)
        share = None if partitions is None else shares(members, partitions)
        words = ", ".join(
            "{} {nodes}/{of} ({percent:g}%)".format(key, **each) for key, each in (share or {}).items()
        )
        groups = []
        for (group, domain, entry), those in alike.items():
            gets = manifest.change(entry).update.describe() if manifest and entry else None
            nodes = [member.hostname for member in those]
            groups.append({"functional_group": group, "domain": domain, "gets": gets, "nodes": nodes})
            rows.append([name, fold(nodes), group, domain, gets, words or None])
        listed.append(
            {
                "name": name,
                "nodes": [each.hostname for each in members],
                "groups": groups,
                "partitions": share,
            }
        )
    headers = ["su", "nodes", "functional group", "domain", "gets", "su's share of partitions"]
    used = [index for index in range(len(headers)) if index < 3 or any(row[index] for row in rows)]
    table = Table([headers[index] for index in used], [[row[index] for index in used] for row in rows])
    return {"units": listed}, [table]
