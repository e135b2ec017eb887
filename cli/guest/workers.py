"""Commands that let Omnia's workers join."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.app import Result, Table, command, new_app
from .cluster import on_guests
from .options import SiteOptions

app = new_app("")
images = new_app("Deliver the bundled images that workers need.", "omnia-guest images push")
app.add_typer(images, name="images")


@command(
    app, "join-command", "omnia-guest join-command --out /opt/omnia/k8s_mount/worker-join-command.sh --ttl 2h"
)
def join_command(
    site: SiteOptions,
    out: Annotated[Path, typer.Option(help="The file to write; it is a secret.")] = Path(
        "worker-join-command.sh"
    ),
    ttl: Annotated[str, typer.Option(help="How long its token works, from 1m to 30d.")] = "2h",
) -> Result:
    """Write the file with which Omnia's workers join, with a new token."""
    from ...configure.maintenance import joining

    work = partial(joining.write_command, out=out.absolute(), ttl=joining.lifetime(ttl))
    _, result = on_guests(site, "join-command", work, changes_guests=True)
    expires = result.data.get("expires")
    return Result(
        result.data, result.findings, [f"Wrote {out}. It works until {expires}."] if expires else []
    )


@command(images, "export", "omnia-guest images export --out worker-images")
def export(site: SiteOptions, out: Annotated[Path, typer.Option(help="A new folder.")]) -> Result:
    """Copy the images from the nodes, as one OCI archive each. Changes no node."""
    from ...configure.images import exporting
    from ...core import paths

    exporting.require_empty(out)
    _, result = on_guests(site, "images-export", partial(exporting.export, out=paths.real(out)))
    return _with_images(result, "file")


@command(images, "push", "omnia-guest images push", "omnia-guest images push --from worker-images")
def push(
    site: SiteOptions,
    source: Annotated[
        Path | None, typer.Option("--from", help="An export's folder, instead of the nodes.")
    ] = None,
    authfile: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Credentials, as `skopeo login` writes them."),
    ] = None,
) -> Result:
    """Put the images in the site's registry. Needs skopeo."""
    from ...configure.images import pushing

    work = partial(
        pushing.push, source=source and source.absolute(), auth_file=authfile and authfile.absolute()
    )
    return _with_images(on_guests(site, "images-push", work)[1], "result")


def _with_images(result: Result, column: str) -> Result:
    listed: list[dict[str, Any]] = result.data.get("images", [])
    table = Table(
        ["image", "digest", column], [[each["name"], each["digest"][:19], each[column]] for each in listed]
    )
    return Result(result.data, result.findings, [table] if listed else [])
