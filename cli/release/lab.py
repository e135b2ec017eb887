"""Commands that use the lab."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption
from .proxmox import ProviderOptions

if TYPE_CHECKING:
    from ...evidence.record import Scenario
    from ...evidence.trust import Trust

app = new_app("")
lab = new_app("Explore a cluster in the lab.")
app.add_typer(lab, name="lab")

LabName = Annotated[str | None, typer.Argument(help="The lab; needed only if there are several.")]
NodeName = Annotated[str | None, typer.Option(help="The guest's hostname; by default the first.")]
Connect = Annotated[
    str | None, typer.Option(metavar="URI", help="Use this host's libvirt daemon, such as qemu:///system.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Scenarios at once; by default what the host allows.")
]
AnyKey = Annotated[Path | None, typer.Option("--key", help="The key that signed it, public or private.")]


@command(
    app,
    "qualify",
    "omnia-release qualify candidate --key release.key --suite full",
    "omnia-release qualify candidate --key release.key --scenario one-node --keep",
    "omnia-release qualify candidate --key release.key --proxmox proxmox.yml",
)
def qualify(
    candidate: Annotated[Path, typer.Argument(help="What `build` wrote.")],
    key: Annotated[Path, typer.Option(help="The private key that signs the records.")],
    where: ProviderOptions,
    trust: TrustOption = None,
    suite: Annotated[str, typer.Option(help="smoke or full.")] = "smoke",
    scenario: Annotated[
        list[str] | None, typer.Option(help="Run only this scenario, and write no record. May be repeated.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave a failed scenario's guests up.")] = False,
    workers: Workers = None,
    connect: Connect = None,
) -> Result:
    """Boot a candidate in the lab, and sign records of what ran."""
    from ...core import logs
    from ...evidence import keys
    from ...evidence.trust import Trust, load_trust
    from ...qualify import records, run
    from ...qualify.proxmox import run as on_proxmox

    signer = keys.load_signer(key)
    trusted = load_trust(key=None, trust=trust) if trust else Trust.of_key(signer.public)
    options = run.Options(keep="failed" if keep else "never", workers=workers, settings=_settings(connect))
    options = where.applied_to(options)
    remote = options.provider == on_proxmox.NAME
    if scenario:
        trial = on_proxmox.trial if remote else run.trial
        tried = trial(candidate, scenario, trust=trusted, workdir=logs.folder(), options=options)
        summaries = [each.summary() for each in tried.outcomes]
        data = {
            "scenarios": [each.model_dump(mode="json") for each in summaries],
            "checks": [check.model_dump(mode="json") for each in tried.outcomes for check in each.checks],
        }
        return Result(data, records.findings(tried.outcomes, tried.plan.workdir), [_table(summaries)])
    whole = partial(on_proxmox.qualify, out=where.out) if remote else run.qualify
    record = whole(
        candidate, suite=suite, signer=signer, trust=trusted, workdir=logs.folder(), options=options
    )
    show: list[str | Table] = [
        _table(record.scenarios),
        f"{record.name}: {record.verdict}, on {record.accelerator}.",
    ]
    if record.untested:
        show.append(f"Not booted by this suite: {', '.join(record.untested)}.")
    return Result({"record": record.model_dump(mode="json")}, show=show)


@command(
    app,
    "replay",
    "omnia-release replay dist/latest --key release.key",
    "omnia-release replay dist/latest --key release.pub --sign-key validation.key --out replay",
)
def replay(
    release: Annotated[Path, typer.Argument(help="A release, or a qualified candidate.")],
    key: AnyKey = None,
    trust: TrustOption = None,
    sign_key: Annotated[
        Path | None,
        typer.Option(help="Signs the supplement; by default a private --key, or this host's own."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The supplement's folder; by default replay-VERSION-N.")
    ] = None,
    workers: Workers = None,
    connect: Connect = None,
) -> Result:
    """Run a release's recorded scenarios again, write a signed supplement, and show the differences."""

    from ...core import logs, paths
    from ...evidence import keys
    from ...qualify import replay, run

    trusted, private = _trust(key, trust), sign_key or (key if key and _is_private(key) else None)
    own = paths.state_dir() / "keys" / "replay.key"
    signer = keys.load_signer(private) if private else keys.development_signer(own)
    options = run.Options(workers=workers, settings=_settings(connect))
    done = replay.replay(
        release, trust=trusted, signer=signer, out=out, workdir=logs.folder(), options=options
    )
    listed = [each.model_dump(mode="json") for each in done.differences]
    data = {
        "supplement": str(done.folder),
        "signed_with": str(private or own),
        "records": [each.model_dump(mode="json") for each in done.records],
        "differences": listed,
    }
    show: list[str | Table] = [
        _table([scenario for each in done.records for scenario in each.scenarios]),
        Table(list(listed[0]), [list(each.values()) for each in listed]) if listed else "No differences.",
        f"Wrote the supplement {done.folder}, signed with {private or own}.",
    ]
    return Result(data, done.findings, show)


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
) -> Result:
    """Start a cluster, and leave it running until `lab down`, for at most a day."""
    from ...core import logs
    from ...qualify import stay

    request = stay.Request(
        candidate=release.absolute(), name=name, nodes=nodes, configure=configure, settings=_settings(connect)
    )
    guests = stay.up(request, _trust(key, trust), logs.folder().absolute())
    listed = [{"hostname": each.hostname, "address": str(each.address)} for each in guests]
    table = Table(["node", "address"], [list(each.values()) for each in listed])
    return Result({"lab": name, "nodes": listed}, show=[table, f"Next: omnia-release lab ssh {name}"])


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


def _settings(connect: str | None) -> dict[str, str]:
    return {"connect": connect} if connect else {}


def _trust(key: Path | None, trust: Path | None) -> "Trust":
    from ...evidence import keys
    from ...evidence.trust import Trust, load_trust

    if key and _is_private(key):
        return load_trust(key=None, trust=trust) if trust else Trust.of_key(keys.load_signer(key).public)
    return load_trust(key=key, trust=trust)


def _is_private(key: Path) -> bool:
    from ...core.text import read_text

    return "PRIVATE KEY" in read_text(key)


def _table(scenarios: "list[Scenario]") -> Table:
    from ..common.progress import duration

    return Table(
        ["scenario", "result", "time"],
        [[each.name, each.result, duration(each.seconds)] for each in scenarios],
    )
