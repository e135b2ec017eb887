"""omnia-release history."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption
from .lab_options import AnyKey, trust_of

app = new_app("")


@command(
    app,
    "history",
    "omnia-release history dist/omnia-guest-* --key release.pub",
    "omnia-release history dist/latest storage-run --key release.pub --html history.html",
)
def history(
    folders: Annotated[list[Path], typer.Argument(help="Releases or candidates, and supplements to them.")],
    key: AnyKey = None,
    trust: TrustOption = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a page with plots.")
    ] = None,
) -> Result:
    """Show each check's pass rate and times over signed records, and mark those that flake."""
    from ...core import files, paths
    from ...core.events import duration
    from ...core.findings import Failure, Finding, Stage
    from ...evidence import report
    from ...evidence.release import history

    if html and (signed := [each for each in folders if paths.real(html).is_relative_to(paths.real(each))]):
        message = f"{html} lies inside {signed[0]}, which would then no longer verify."
        raise Failure(Finding(Stage.INPUT, message, "Name a file outside it.", field="html"))
    releases = history.read(folders, trust_of(key, trust))
    rows = history.rows(releases)
    show: list[str | Table] = []
    for (record, accelerator), own in report.by_record(rows).items():
        cells = [
            [
                *row.key[2:],
                f"{row.count('passed')} of {row.count('passed') + row.count('failed')}",
                row.times and duration(row.times["median"]),
                "flaky" if row.flaky else "has failed" if row.count("failed") else "",
            ]
            for row in own
        ]
        show += [
            f"{record}, on {accelerator}:",
            Table(["scenario", "check", "passed", "median", "note"], cells),
        ]
    flaky = sum(row.flaky for row in rows)
    show.append(f"{len(rows):,} checks, {flaky:,} of them flaky.")
    if html:
        files.write(html, report.render_history(rows))
        show.append(f"Wrote {html}.")
    data = {"checks": [row.to_json() for row in rows], "flaky": flaky}
    return Result(data, [each for release in releases for each in release.unread], show)
