"""Commands that give a person a cluster in the lab."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption
from .lab_options import Accelerator, AnyKey, Connect, settings_of, trust_of

app = new_app("")
lab = new_app(
    "Explore a cluster in the lab.",
    "omnia-release lab up dist/latest --key release.pub",
    "omnia-release lab down",
)
app.add_typer(lab, name="lab")

LabName = Annotated[str | None, typer.Argument(help="The lab; needed only if there are several.")]
NodeName = Annotated[str | None, typer.Option(help="The guest's hostname; by default the first.")]


@command(
    lab,
    "up",
    "omnia-release lab up dist/latest --key .keys/release.pub",
    "omnia-release lab up candidate --key release.pub --nodes 1 --no-configure",
)
def up(
    release: Annotated[Path, typer.Argument(help="A release or a candidate.")] = Path("dist/latest"),
    key: AnyKey = None,
    trust: TrustOption = None,
    nodes: Annotated[int, typer.Option(help="How many guests: 1, 3 or 5.")] = 3,
    configure: Annotated[bool, typer.Option(help="Make them the control plane, or only boot them.")] = True,
    name: Annotated[str, typer.Option(help="The lab's name.")] = "lab",
    connect: Connect = None,
    accelerator: Accelerator = "auto",
) -> Result:
    """Start a cluster, and leave it running until `lab down`, for at most a day."""
    from ...core import logs
    from ...qualify import explore

    request = explore.Request(
        candidate=release.absolute(),
        name=name,
        nodes=nodes,
        configure=configure,
        settings=settings_of(connect, accelerator),
    )
    guests = explore.up(request, trust_of(key, trust), logs.folder().absolute())
    listed = [{"hostname": each.hostname, "address": str(each.address)} for each in guests]
    table = Table(["node", "address"], [list(each.values()) for each in listed])
    made = explore.from_the_host(request, logs.folder().absolute())
    flags = ["--site", str(made["site"]), "--candidate", str(release.resolve()), "--allow-development"]
    show = ["From this host:", f"  omnia-release lab ssh {name}", f"  omnia-guest status {shlex.join(flags)}"]
    show += (
        [f"  kubectl --kubeconfig {shlex.quote(made['kubeconfig'])} get nodes"] if made["kubeconfig"] else []
    )
    return Result({"lab": name, "nodes": listed, **made, "flags": flags}, show=[table, *show])


@command(lab, "ssh", "omnia-release lab ssh --node kcp2", "omnia-release lab ssh --run 'uptime'")
def ssh(
    name: LabName = None,
    node: NodeName = None,
    run: Annotated[str | None, typer.Option(help="Run this command instead of a shell.")] = None,
) -> Result:
    """Log in to a guest."""
    from ...core import process
    from ...core.findings import Finding, Stage
    from ...qualify import explore

    argv = explore.spot(explore.find(name), node).ssh([run] if run else [])
    if not run:
        os.execvp(argv[0], argv)  # the session needs this terminal
    ran = process.run(argv, stage=Stage.REACHABILITY, timeout=3600, check=False)
    stage = Stage.REACHABILITY if ran.returncode == 255 else Stage.INPUT
    failed = Finding(stage, f"The command exited with {ran.returncode}.", "See its output.", field="run")
    data = {"exit_code": ran.returncode, "stdout": ran.stdout, "stderr": ran.stderr}
    return Result(data, [failed] if ran.returncode else [], (ran.stdout + ran.stderr).splitlines())


@command(lab, "copy", "omnia-release lab copy manifests --to /root --node kcp2")
def copy(
    source: Annotated[Path, typer.Argument(help="A file or folder of this host.")],
    name: LabName = None,
    to: Annotated[str, typer.Option(metavar="FOLDER", help="Where in the guest.")] = "/root",
    node: NodeName = None,
) -> Result:
    """Copy a file or folder into a guest, as root."""
    from ...qualify import explore

    (guest := explore.spot(explore.find(name), node)).copy_in(source, to)
    path = f"{to.rstrip('/')}/{source.resolve().name}"
    return Result(
        {"node": guest.node.hostname, "path": path}, show=[f"Copied to {guest.node.hostname}:{path}."]
    )


@command(lab, "check", "omnia-release lab check cis", "omnia-release lab check volumes --suite storage.yml")
def check(
    check: Annotated[str, typer.Argument(help="The check's name.")],
    name: LabName = None,
    suite: Annotated[Path | None, typer.Option(metavar="FILE", help="The suite that has this check.")] = None,
    node: Annotated[str | None, typer.Option(help="SCENARIO/NODE, if several scenarios are kept.")] = None,
) -> Result:
    """Run one check on the guests that are up, with no new boot. It writes no record."""
    from ...core import events
    from ...core.findings import Finding, Stage
    from ...qualify import explore

    with events.step(check):
        answer = explore.spot(explore.find(name), node).check(check, suite)
    data = {"check": check, "result": "passed" if answer.passed else "failed", "detail": answer.detail}
    if answer.passed:
        return Result(data, show=[f"{check} passed: {answer.detail}"])
    fix = "Look with `omnia-release lab ssh`, mend it, and run this again."
    return Result(data, [Finding(Stage.ARTIFACT, f"{check} failed: {answer.detail}", fix, field=check)])


@command(lab, "console", "omnia-release lab console --node kcp1")
def console(name: LabName = None, node: NodeName = None) -> Result:
    """Show what a guest's serial console has printed. Guests have no password, so it takes no input."""
    from ...qualify import explore

    text = explore.spot(explore.find(name), node).console()
    return Result({"console": text}, show=[text])


@command(lab, "down", "omnia-release lab down")
def down(name: LabName = None) -> Result:
    """Remove what a lab made, and nothing else, also after its owner was killed."""
    from ...qualify import explore

    found = explore.find(name)
    explore.down(found)
    return Result({"lab": found.name}, show=[f"Removed the lab {found.name}."])
