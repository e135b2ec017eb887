"""Commands for a cluster's second year: certificates and etcd."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...core.text import MIB
from ..common.app import Result, Table, command, new_app
from .cluster import on_guests
from .options import SiteOptions

app = new_app("")
certs = new_app(
    "Check and renew the control plane's certificates.",
    "omnia-guest certs check --days 60",
    "omnia-guest certs renew",
)
etcd = new_app(
    "Save, restore and tidy the cluster's data. Never revert one VM to a hypervisor's snapshot instead.",
    "omnia-guest etcd snapshot --out etcd.db",
    "omnia-guest etcd restore etcd.db --dry-run",
)
app.add_typer(certs, name="certs")
app.add_typer(etcd, name="etcd")
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the changes, and make none.")]


@command(certs, "check", "omnia-guest certs check --days 60")
def check(
    site: SiteOptions,
    days: Annotated[int, typer.Option(min=0, max=36500, help="Fail if one ends within this many days.")] = 30,
) -> Result:
    """Show when each certificate ends. Changes nothing, and works with the API down."""
    from ...configure.maintenance import certificates

    return _with_ends(on_guests(site, "certs-check", partial(certificates.check, within=timedelta(days)))[1])


@command(certs, "renew", "omnia-guest certs renew")
def renew(site: SiteOptions, dry_run: DryRun = False) -> Result:
    """Renew all but the CAs for a year, restarting one node at a time while the others answer."""
    from ...configure.guests.run import Options
    from ...configure.maintenance import certificates

    options = Options(dry_run=dry_run)
    return _with_ends(on_guests(site, "certs-renew", certificates.renew, options, changes_guests=True)[1])


def _with_ends(result: Result) -> Result:
    listed = result.data.get("certificates", [])
    rows = [[each["node"], each["name"], each["expires"][:10], each["days_left"]] for each in listed]
    table = Table(["node", "certificate", "ends", "days left"], rows)
    return Result(result.data, result.findings, [table] if rows else [])


@command(
    etcd, "snapshot", "omnia-guest etcd snapshot", "omnia-guest etcd snapshot --out /backup/etcd-monday.db"
)
def snapshot(
    site: SiteOptions,
    out: Annotated[Path | None, typer.Option(help="A new file. Left out: one in the state folder.")] = None,
) -> Result:
    """Save a verified snapshot, and the cluster's keys beside it. Both are secrets."""
    from ...configure.maintenance.etcd import require_free, take_snapshot

    if out:
        require_free(out)
    _, result = on_guests(site, "etcd-snapshot", partial(take_snapshot, out=out and out.absolute()))
    if not (saved := result.data.get("snapshot")):
        return result
    show = [
        f"Saved and verified {saved['file']}: revision {saved['revision']}, from {saved['node']}.",
        f"The cluster's keys are in {saved['keys_file']}. Keep both secret, and away from the VMs' hosts.",
    ]
    return Result(result.data, result.findings, show)


@command(etcd, "list", "omnia-guest etcd list")
def list_snapshots(site: SiteOptions) -> Result:
    """List the scheduled snapshots that the nodes hold. Changes nothing, and works with the API down."""
    from ...configure.maintenance.etcd import list_scheduled

    _, result = on_guests(site, "etcd-list", list_scheduled)
    if (held := result.data.get("snapshots")) is None:
        return result
    rows = [[each["name"], each["node"], each["taken"], f"{each['bytes']:,}"] for each in held]
    none = "No node has one. Set cluster.snapshots in site.yml, and run `omnia-guest configure`."
    return Result(
        result.data, result.findings, [Table(["name", "node", "taken", "bytes"], rows) if rows else none]
    )


@command(etcd, "defrag", "omnia-guest etcd defrag")
def defrag(site: SiteOptions, dry_run: DryRun = False) -> Result:
    """Compact etcd, defragment one member at a time, and disarm its NOSPACE alarm."""
    from ...configure.guests.run import Options
    from ...configure.maintenance.upkeep import defragment

    _, result = on_guests(site, "etcd-defrag", defragment, Options(dry_run=dry_run), changes_guests=True)
    keys = ("before", "after", "quota")
    rows = [
        [each["node"], *(f"{each[k] / MIB:,.1f}" for k in keys)] for each in result.data.get("members", ())
    ]
    return Result(
        result.data, result.findings, [Table(["node", *(f"{k}, MiB" for k in keys)], rows)] if rows else []
    )


@command(
    etcd,
    "restore",
    "omnia-guest etcd restore /backup/etcd-monday.db --dry-run",
    "omnia-guest etcd restore /backup/etcd-monday.db --lost kcp2 --lost kcp3",
    "omnia-guest etcd restore --scheduled kcp1-20270102T060000Z.db",
)
def restore(
    site: SiteOptions,
    snapshot: Annotated[Path, typer.Argument(help="A file that `etcd snapshot` wrote.")],
    keys: Annotated[Path | None, typer.Option(help="Its keys file, if that is not beside it.")] = None,
    lost: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="A VM that is down, and never starts again as it is."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also when etcd has its quorum.")] = False,
    dry_run: DryRun = False,
    scheduled: Annotated[
        bool, typer.Option("--scheduled", help="SNAPSHOT is a name from `etcd list`, and on a node.")
    ] = False,
) -> Result:
    """Bring a cluster that lost its quorum back to a snapshot. What was written since is gone."""
    from ...configure.guests.run import Options
    from ...configure.maintenance import etcd as restoring

    work = partial(
        restoring.restore, request=restoring.Request(snapshot, keys, lost or (), overwrite, scheduled)
    )
    _, result = on_guests(site, "etcd-restore", work, Options(dry_run=dry_run), changes_guests=True)
    if "restored" not in result.data:
        return result
    others = result.data["to_replace"]
    flags = "".join(f" --replace {name}" for name in others)
    first = f"Have {', '.join(others)} re-created if that is not done, then run" if others else "Now run"
    show = [f"Restored on {', '.join(result.data['restored'])}.", f"{first}: omnia-guest configure{flags}"]
    return Result(
        result.data,
        result.findings,
        ["Dry run: the snapshot fits, and nothing was changed."] if dry_run else show,
    )
