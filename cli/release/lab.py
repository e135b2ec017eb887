"""Commands that use the lab."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption

if TYPE_CHECKING:
    from ...evidence.record import Scenario

app = new_app("")
lab = new_app("Explore a cluster in the lab.")
app.add_typer(lab, name="lab")

LabName = Annotated[str | None, typer.Argument(help="The lab; needed only if there are several.")]
NodeName = Annotated[str | None, typer.Option(help="The guest's hostname; by default the first.")]


@command(
    app,
    "qualify",
    "omnia-release qualify candidate --key release.key --suite full",
    "omnia-release qualify candidate --key release.key --scenario one-node --keep",
)
def qualify(
    candidate: Annotated[Path, typer.Argument(help="What `build` wrote.")],
    key: Annotated[Path, typer.Option(help="The private key that signs the records.")],
    trust: TrustOption = None,
    suite: Annotated[str, typer.Option(help="smoke or full.")] = "smoke",
    scenario: Annotated[
        list[str] | None, typer.Option(help="Run only this scenario, and write no record. May be repeated.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave a failed scenario's guests up.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Scenarios at once; by default what the host allows.")
    ] = None,
) -> Result:
    """Boot a candidate in the lab, and sign records of what ran."""
    from ...core import logs
    from ...evidence import keys
    from ...evidence.trust import Trust, load_trust
    from ...qualify import records, run

    signer = keys.load_signer(key)
    trusted = load_trust(key=None, trust=trust) if trust else Trust.of_key(signer.public)
    options = run.Options(keep="failed" if keep else "never", workers=workers)
    if scenario:
        tried = run.trial(candidate, scenario, trust=trusted, workdir=logs.folder(), options=options)
        summaries = [each.summary() for each in tried.outcomes]
        data = {
            "scenarios": [each.model_dump(mode="json") for each in summaries],
            "checks": [check.model_dump(mode="json") for each in tried.outcomes for check in each.checks],
        }
        return Result(data, records.findings(tried.outcomes, tried.plan.workdir), [_table(summaries)])
    record = run.qualify(
        candidate, suite=suite, signer=signer, trust=trusted, workdir=logs.folder(), options=options
    )
    show: list[str | Table] = [
        _table(record.scenarios),
        f"{record.name}: {record.verdict}, on {record.accelerator}.",
    ]
    if record.untested:
        show.append(f"Not booted by this suite: {', '.join(record.untested)}.")
    return Result({"record": record.model_dump(mode="json")}, show=show)


@command(lab, "ssh", "omnia-release lab ssh --node kcp2", "omnia-release lab ssh --run 'uptime'")
def ssh(
    name: LabName = None,
    node: NodeName = None,
    run: Annotated[str | None, typer.Option(help="Run this command instead of a shell.")] = None,
) -> Result:
    """Log in to a guest."""
    from ...core import process
    from ...core.findings import Finding, Stage
    from ...qualify import visit

    argv = visit.spot(visit.find(name), node).ssh([run] if run else [])
    if not run:
        os.execvp(argv[0], argv)  # the session needs this terminal
    ran = process.run(argv, stage=Stage.REACHABILITY, timeout=3600, check=False)
    stage = Stage.REACHABILITY if ran.returncode == 255 else Stage.INPUT
    failed = Finding(stage, f"The command exited with {ran.returncode}.", "See its output.", field="run")
    data = {"exit_code": ran.returncode, "stdout": ran.stdout, "stderr": ran.stderr}
    return Result(data, [failed] if ran.returncode else [], (ran.stdout + ran.stderr).splitlines())


@command(lab, "console", "omnia-release lab console --node kcp1")
def console(name: LabName = None, node: NodeName = None) -> Result:
    """Show what a guest's serial console has printed. Guests have no password, so it takes no input."""
    from ...qualify import visit

    text = visit.spot(visit.find(name), node).console()
    return Result({"console": text}, show=[text])


@command(lab, "down", "omnia-release lab down")
def down(name: LabName = None) -> Result:
    """Remove what a lab made, and nothing else, also after its owner was killed."""
    from ...qualify import visit

    found = visit.find(name)
    visit.down(found)
    return Result({"lab": found.name}, show=[f"Removed the lab {found.name}."])


def _table(scenarios: "list[Scenario]") -> Table:
    from ..common.progress import duration

    return Table(
        ["scenario", "result", "time"],
        [[each.name, each.result, duration(each.seconds)] for each in scenarios],
    )
