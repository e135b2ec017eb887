"""Commands that sign and publish."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import TrustOption
from .build import BuildOptions

app = new_app("")
DEVELOPMENT_KEY = Path(".keys/release.key")
Dist = Annotated[Path, typer.Option(help="The folder of releases.")]


@command(app, "keygen", "omnia-release keygen release.key")
def keygen(path: Annotated[Path, typer.Argument(help="The private key's file.")]) -> Result:
    """Make a signing key, with its public half beside it as .pub."""
    from ...evidence import keys

    keys.generate(path)
    public = path.with_suffix(".pub")
    return Result({"key": str(path), "public_key": str(public)}, show=[f"Wrote {path} and {public}."])


@command(app, "publish", "omnia-release publish candidate --key release.key")
def publish(
    candidate: Annotated[Path, typer.Argument(help="A qualified candidate.")],
    key: Annotated[Path, typer.Option(help="The private key that signs the release.")],
    trust: TrustOption = None,
    dist: Dist = Path("dist"),
) -> Result:
    """Sign a qualified candidate and make it the latest release. Nothing is rebuilt."""
    from ...evidence import keys, publish
    from ...evidence.trust import Trust, load_trust
    from ..common.releases import describe

    signer = keys.load_signer(key)
    trusted = load_trust(key=None, trust=trust) if trust else Trust.of_key(signer.public)
    return describe(publish.publish(candidate, dist, signer, trusted))


@command(app, "run", "omnia-release run --suite smoke")
def run(
    options: BuildOptions,
    version: Annotated[str | None, typer.Option(help="The release's name; by default the toolkit's.")] = None,
    suite: Annotated[str, typer.Option(help="The qualification suite.")] = "smoke",
    key: Annotated[Path | None, typer.Option(help=f"A private key; by default {DEVELOPMENT_KEY}.")] = None,
    dist: Dist = Path("dist"),
    logs_under: Annotated[Path | None, typer.Option("--logs", help="Keep logs below this folder.")] = None,
) -> Result:
    """Build, qualify and publish in one go, as `make release` does."""
    from importlib import metadata

    from ...core import events, logs
    from ...evidence import keys
    from ...qualify import pipeline
    from ..common.progress import duration
    from ..common.releases import describe

    logs.keep_under(logs_under)
    signer = keys.load_signer(key) if key else keys.development_signer(DEVELOPMENT_KEY)
    settings = options.for_version(version or metadata.version("omnia-guest"))
    seen: list[events.Event] = []
    with events.listening(seen.append):
        result = describe(pipeline.release(settings, dist, suite=suite, signer=signer))
    stages = {each.message: each.seconds or 0 for each in seen if each.kind == "done" and not each.path}
    times = Table(["stage", "time"], [[name, duration(seconds)] for name, seconds in stages.items()])
    return Result(result.data | {"stages": stages}, show=[times, "", *result.show])
