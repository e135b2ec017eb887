"""Commands that run scenarios in the lab."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption
from .lab_options import Accelerator, AnyKey, Connect, ProviderOptions, is_private, settings_of, trust_of

if TYPE_CHECKING:
    from ...evidence.statements.record import Record, Scenario

app = new_app("")
Workers = Annotated[
    int | None, typer.Option(min=1, help="Scenarios at once; by default what the host allows.")
]


@command(
    app,
    "qualify",
    "omnia-release qualify candidate --key release.key --suite full",
    "omnia-release qualify candidate --key release.key --scenario one-node --keep",
    "omnia-release qualify dist/latest --key release.key --suite storage.yml --repeat 3 --out storage-run",
    "omnia-release qualify candidate --key release.key --group service_kube_node",
    "omnia-release qualify candidate --key release.key --proxmox proxmox.yml",
)
def qualify(
    candidate: Annotated[Path, typer.Argument(help="What `build` wrote.")],
    key: Annotated[
        Path, typer.Option(help="The private key that signs the records: a file or a PKCS #11 URI.")
    ],
    where: ProviderOptions,
    trust: TrustOption = None,
    suite: Annotated[str, typer.Option(help="smoke, full, or the file of a suite of your own.")] = "smoke",
    scenario: Annotated[
        list[str] | None, typer.Option(help="Run only this scenario, and write no record. May be repeated.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave a failed scenario's guests up.")] = False,
    workers: Workers = None,
    connect: Connect = None,
    accelerator: Accelerator = "auto",
    repeat: Annotated[int, typer.Option(min=1, max=1000, help="Run it so often, for one record.")] = 1,
    shard: Annotated[
        str | None, typer.Option(metavar="K/N", help="Run one part of the suite, for `merge`.")
    ] = None,
    group: Annotated[
        str, typer.Option(metavar="NAME", help="The functional group to qualify.")
    ] = "service_kube_control_plane",
) -> Result:
    """Boot a candidate in the lab, and sign records of what ran."""
    from ...core import logs
    from ...core.findings import Failure, Finding, Stage
    from ...evidence.signing import keys
    from ...evidence.signing.trust import trust_of_signer
    from ...profiles.catalog import FIRST_GROUP
    from ...qualify import run
    from ...qualify.proxmox import run as on_proxmox
    from ...qualify.recording import records
    from ...qualify.scenarios import custom

    signer = keys.load_signer(key)
    trusted = trust_of_signer(signer, trust)
    options = run.Options(
        keep="failed" if keep else "never", workers=workers, settings=settings_of(connect, accelerator)
    )
    options = where.applied_to(options)
    remote = options.provider == on_proxmox.NAME
    chosen = custom.choose(suite, group)
    given = {"--repeat": repeat > 1, "--shard": shard is not None, "--out": scenario and where.out}
    given["a suite's file"] = remote and bool(chosen.custom)
    given["--group"] = group != FIRST_GROUP
    if (remote or scenario) and (foreign := [flag for flag, value in given.items() if value]):
        message = f"{'--scenario' if scenario else 'The provider proxmox'} does not go with {foreign[0]}."
        raise Failure(Finding(Stage.INPUT, message, "Leave one of them out.", field="suite"))
    if keep and (repeat > 1 or shard):
        message = "--keep holds the lab until it is broken off, which would lose the record."
        raise Failure(Finding(Stage.INPUT, message, "Use it with --scenario.", field="keep"))
    if scenario:
        trial = on_proxmox.trial if remote else partial(run.trial, suite=suite)
        tried = trial(candidate, scenario, trust=trusted, workdir=logs.folder(), options=options)
        summaries = [each.summary() for each in tried.outcomes]
        data = {
            "scenarios": [each.model_dump(mode="json") for each in summaries],
            "checks": [check.model_dump(mode="json") for each in tried.outcomes for check in each.checks],
        }
        found = records.findings(tried.outcomes, tried.plan.workdir, chosen.path)
        return Result(data, found, [_table(summaries)])
    out = where.out or (Path(f"{chosen.name}-{shard.replace('/', '-of-')}") if shard else None)
    whole = on_proxmox.qualify if remote else partial(run.qualify, repeat=repeat, shard=shard, group=group)
    record = whole(
        candidate, suite=suite, signer=signer, trust=trusted, workdir=logs.folder(), options=options, out=out
    )
    return _recorded(record, out)


@command(app, "merge", "omnia-release merge candidate full-1-of-2 full-2-of-2 --key release.key")
def merge(
    candidate: Annotated[Path, typer.Argument(help="The candidate or release that the shards booted.")],
    shards: Annotated[list[Path], typer.Argument(help="What each `qualify --shard` wrote.")],
    key: Annotated[Path, typer.Option(help="The private key that signs the record.")],
    trust: TrustOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write it here, as a supplement.")] = None,
) -> Result:
    """Make one record of a suite's shards, if every scenario is there and all booted this disk."""
    from ...evidence.signing import keys
    from ...evidence.signing.trust import trust_of_signer
    from ...qualify import run

    signer = keys.load_signer(key)
    return _recorded(
        run.merge(candidate, shards, signer=signer, trust=trust_of_signer(signer, trust), out=out), out
    )


def _recorded(record: "Record", out: Path | None) -> Result:
    show: list[str | Table] = [
        _table(record.scenarios),
        f"{record.name}: {record.verdict}, on {record.accelerator}.",
    ]
    if record.untested and not (record.custom or record.shard):
        show.append(f"Not booted by this suite: {', '.join(record.untested)}.")
    show += [f"Note: {record.reason}."] if record.reason else []
    show += [f"Wrote {out}."] if out else []
    return Result({"record": record.model_dump(mode="json"), "supplement": out and str(out)}, show=show)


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
    accelerator: Accelerator = "auto",
    supplement: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Replay this supplement's records instead.")
    ] = None,
    allow_code: Annotated[
        bool, typer.Option("--allow-code", help="Agree to run the commands and tests of a recorded suite.")
    ] = False,
) -> Result:
    """Run a release's recorded scenarios again, write a signed supplement, and show the differences."""

    from ...core import logs, paths
    from ...evidence.signing import keys
    from ...evidence.signing.trust import trust_of_signer
    from ...qualify import run
    from ...qualify.recording import replay

    private = sign_key or (key if key and is_private(key) else None)
    # One key for both jobs is opened once, and so asks for its secret once.
    trusted = None if private and private == key else trust_of(key, trust)
    own = paths.state_dir() / "keys" / "replay.key"
    signer = keys.load_signer(private) if private else keys.development_signer(own)
    trusted = trusted or trust_of_signer(signer, trust)
    options = run.Options(workers=workers, settings=settings_of(connect, accelerator))
    done = replay.replay(
        release,
        trust=trusted,
        signer=signer,
        out=out,
        workdir=logs.folder(),
        options=options,
        of=supplement,
        allow_code=allow_code,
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


def _table(scenarios: "list[Scenario]") -> Table:
    from ...core.events import duration

    return Table(
        ["scenario", "result", "time"],
        [
            [each.name + f", run {each.run}" * (each.run > 1), each.result, duration(each.seconds)]
            for each in scenarios
        ],
    )
