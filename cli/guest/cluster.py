"""Commands that work on live guests."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...core.findings import errors
from ..common.app import Result, Table, command, new_app
from .options import SiteOptions

if TYPE_CHECKING:
    from ...configure.guests.run import Options, Run
    from ...configure.workflow import Work

app = new_app("")
Settle = Annotated[float, typer.Option(min=0, max=3600, help="Seconds for which readiness must hold.")]
Wait = Annotated[float | None, typer.Option(min=0, max=86400, help="Seconds to wait for readiness.")]
Cis = Annotated[bool, typer.Option("--cis", help="Also judge each node by the CIS Kubernetes Benchmark.")]


def on_guests(
    site: SiteOptions,
    name: str,
    work: "Work",
    options: "Options | None" = None,
    *,
    changes_guests: bool = False,
) -> tuple["Run", Result]:
    """Open the site and do `work` on its guests. The result holds the report, whether or not it failed."""
    from ...configure import workflow
    from ...configure.guests.run import Options, Run

    options = options or Options()
    # A cluster that has lost a member must be looked after until the next one comes.
    forming = name in ("validate", "configure") and not options.remove
    any_group = name in ("validate", "configure", "status")
    opened = site.open(changes_guests=changes_guests, any_count=not forming, any_group=any_group)
    beside = Run(opened.site.control_plane, opened.first, options) if opened.first else None
    run = Run(opened.site, opened.admitted, options, beside)
    findings = [*map(opened.placed, workflow.execute(run, name, work)), *opened.warnings]
    about = {
        "cluster": {"name": run.site.cluster.name, "vip": run.vip},
        "group": opened.admitted.group.name,
        "candidate": opened.admitted.candidate,
        "lab_adjustments": run.site.lab_adjustments,
        "dry_run": run.options.dry_run,
        "left_alone": [row.hostname for row in opened.left_alone],
    }
    return run, Result(about | run.report.to_json(), findings)


def _with_states(run: "Run", result: Result, verdict: str) -> Result:
    from ...configure.settings.parts import shown

    headers = [
        "node",
        "address",
        "reachability",
        "profile",
        "configuration",
        "application",
        "certificates end",
    ]
    rows = [
        [
            f"{node.hostname} (VIP)" if node.holds_vip else node.hostname,
            *(node.address, node.reachability, node.profile, node.configuration, node.application),
            node.certificates_expire and node.certificates_expire[:10],
        ]
        for node in run.report.nodes.values()
    ]
    show: list[str | Table] = [Table(headers, rows)]
    if workers := run.report.workers:
        idle = [worker["name"] for worker in workers if not worker["ready"]]
        others = f"; not Ready: {', '.join(idle[:20])}{' ...' if idle[20:] else ''}" if idle else ""
        show.append(f"Workers: {len(workers) - len(idle)} of {len(workers)} Ready{others}.")
    if others_count := len(result.data.get("left_alone", ())):
        show.append(f"Left alone: {others_count:,} of other groups; `omnia-guest inventory` lists them.")
    changed = [
        [c["node"], s["key"], shown(s["old"]), shown(s["new"])]
        for c in run.report.changes
        for s in c.get("settings", ())
    ]
    if changed:
        show.append(Table(["node", "setting", "old", "new"], changed))
    if addons := run.report.more.get("addons"):
        show.append(Table(["add-on", "state"], [[each["file"], each["state"]] for each in addons]))
    if held := run.report.more.get("snapshots"):
        show.append(f"Newest scheduled snapshot: {held[0]['name']}.")
    if cis := run.report.more.get("cis"):
        show += _benchmark(cis, len(run.report.nodes))
    return Result(result.data, result.findings, show if errors(result.findings) else [*show, verdict])


def _benchmark(cis: dict[str, Any], nodes: int) -> list[str | Table]:
    """Nodes with the same result share a row."""
    rows: dict[tuple[str, str, str, str], list[str]] = {}
    for each in sorted(cis["checks"], key=lambda each: [*map(int, each["id"].split("."))]):
        seen = each["detail"] if each["result"] in ("failed", "unknown") else ""
        rows.setdefault((each["id"], each["result"], each["title"], seen), []).append(each["node"])
    table = [
        [check, result, "all" if len(names) == nodes else ", ".join(names), title, seen]
        for (check, result, title, seen), names in rows.items()
    ]
    reasons = {each["id"]: each["reason"] for each in cis["checks"] if each["reason"]}
    counts = Counter(result for _, result in {row[:2] for row in rows})
    return [
        Table(["cis", "result", "nodes", "check", "seen"], table),
        *(f"Exception {check}: {reason}" for check, reason in reasons.items()),
        f"CIS Kubernetes {cis['benchmark']}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}.",
    ]


@command(app, "validate", "omnia-guest validate --site site.yml")
def validate(site: SiteOptions, cis: Cis = False) -> Result:
    """Check that every node answers and fits the profile. Changes nothing."""
    from ...configure import workflow
    from ...configure.guests.run import Options

    run, result = on_guests(site, "validate", workflow.validate, Options(cis=cis))
    return _with_states(run, result, "Every node passed.")


@command(
    app,
    "configure",
    "omnia-guest configure --site site.yml --dry-run",
    "omnia-guest configure --site site.yml --replace kcp2",
    "omnia-guest configure --site site.yml --remove kcp3",
)
def configure(
    site: SiteOptions,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the changes, and make none.")] = False,
    replace: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Take in a VM that its owner re-created.")
    ] = None,
    settle: Settle = 5,
    wait: Wait = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Drop a member that the site no longer lists.")
    ] = None,
) -> Result:
    """Make the nodes the Service Kubernetes control plane, or --group. Safe to run again: it resumes."""
    from ...configure import workflow
    from ...configure.guests.run import Options

    options = Options(dry_run=dry_run, replace=replace or (), settle=settle, wait=wait, remove=remove or ())
    run, result = on_guests(site, "configure", workflow.configure, options, changes_guests=True)
    count = len(run.report.changes)
    done = f"Ready at https://{run.vip}:6443, after {count or 'no'} change{'' if count == 1 else 's'}."
    return _with_states(run, result, f"Dry run: {count} to make, none made." if run.imagined else done)


@command(
    app,
    "status",
    "omnia-guest status --site site.yml",
    "omnia-guest status --wait 300 --json",
    "omnia-guest status --cis",
)
def status(site: SiteOptions, settle: Settle = 5, wait: Wait = None, cis: Cis = False) -> Result:
    """Show each node's reachability, profile, configuration and application. Changes nothing."""
    from ...configure import workflow
    from ...configure.guests.run import Options

    run, result = on_guests(site, "status", workflow.status, Options(settle=settle, wait=wait, cis=cis))
    return _with_states(run, result, f"Ready at https://{run.vip}:6443.")
