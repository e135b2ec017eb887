"""Commands that bring something back from the guests, and change nothing there."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, command, new_app
from .cluster import on_guests
from .options import SiteOptions

app = new_app("")


def _user_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}", name):
        raise typer.BadParameter("use up to 64 letters, digits and the marks _ . @ -")
    return name


@command(
    app,
    "kubeconfig",
    "omnia-guest kubeconfig --site site.yml --out admin.kubeconfig",
    "omnia-guest kubeconfig --user oncall --days 7",
)
def kubeconfig(
    site: SiteOptions,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The file; by default, in the state folder.")
    ] = None,
    user: Annotated[
        str, typer.Option(callback=_user_name, help="The name that Kubernetes sees.")
    ] = "omnia-admin",
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long its certificate lasts.")] = 365,
    force: Annotated[bool, typer.Option("--force", help="Replace a file of another origin.")] = False,
) -> Result:
    """Write an administrator's kubeconfig for the VIP. It is a secret, and is never printed."""
    from ...configure.maintenance.kubeconfig import issue

    _, result = on_guests(
        site,
        "kubeconfig",
        lambda run: issue(run, out or run.site.state / "kubeconfig", user=user, days=days, force=force),
    )
    made = result.data.get("kubeconfig")
    show = [f"Wrote {made['file']}, for {user} until {made['expires'][:10]}."] if made else []
    return Result(result.data, result.findings, show)


@command(app, "support-bundle", "omnia-guest support-bundle --site site.yml --out support.tar.gz")
def support_bundle(
    site: SiteOptions,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The archive; by default, a dated name here.")
    ] = None,
) -> Result:
    """Collect the status and each node's logs in one archive, with no key, token or kubeconfig."""
    from ...configure.guests.run import Options
    from ...configure.maintenance.support_bundle import collect

    path = out or Path(f"omnia-guest-support-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz")
    _, result = on_guests(site, "support-bundle", lambda run: collect(run, path), Options(settle=0))
    return Result(result.data, result.findings, [f"Wrote {path}."] if "bundle" in result.data else [])
