"""Commands that build."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.app import Result, command, new_app

if TYPE_CHECKING:
    from ...builder.settings import BuildSettings

app = new_app("")


@dataclass(frozen=True)
class SourceOptions:
    """Where the inputs come from."""

    element: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Add a site's own element. Can be repeated.")
    ] = None
    offline: Annotated[bool, typer.Option("--offline", help="Use only the package pool.")] = False
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A Debian mirror or snapshot, instead of the host's.")
    ] = None
    security_mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="The same for Debian's security archive.")
    ] = None

    def settings(self) -> "BuildSettings":
        from ...builder.settings import BuildSettings

        return BuildSettings(
            elements=tuple(self.element or ()),
            offline=self.offline,
            mirror=self.mirror,
            security_mirror=self.security_mirror,
        )


@dataclass(frozen=True)
class BuildOptions(SourceOptions):
    """What goes into the disk."""

    kubernetes: Annotated[
        str | None, typer.Option(metavar="VERSION", help="A pinned version of Kubernetes, such as 1.33.")
    ] = None
    lock: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Build from this lock.json, and resolve nothing.")
    ] = None

    def for_version(self, version: str) -> "BuildSettings":
        from dataclasses import replace

        return replace(self.settings(), version=version, kubernetes=self.kubernetes, lock=self.lock)


@command(
    app,
    "build",
    "omnia-release build --out candidate",
    "omnia-release build --out candidate --lock dist/latest/lock.json --offline",
)
def build(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The candidate's folder: new or empty.")],
    options: BuildOptions,
    version: Annotated[str, typer.Option(help="The version in the files' names.")] = "0.0.0",
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The build key. Default: a development key in .keys/.")
    ] = None,
) -> Result:
    """Build a candidate: disks, seed and signed provenance."""
    from ...builder import candidate
    from ...evidence import keys, layout

    signer = keys.load_signer(key) if key else keys.development_signer(Path(".keys/release.key"))
    build_id = candidate.build(options.for_version(version), out, signer)
    data = {"candidate": str(out), "version": version, "build_id": build_id, "files": layout.file_names(out)}
    return Result(data, show=[f"Built the candidate {out}, with the build id {build_id}."])
