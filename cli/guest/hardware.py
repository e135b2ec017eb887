"""Commands about the hardware that a guest needs. They read only local files."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.app import Result, Table, command, new_app

app = new_app("")
_PROFILE_HELP = "A bundled profile's name, or a profile file. Default: the disk's own."


@command(
    app, "profile", "omnia-guest profile", "omnia-guest profile dist/latest/profiles/portable-x86-64.yml"
)
def profile(
    name: Annotated[str | None, typer.Argument(metavar="[NAME|FILE]", help=_PROFILE_HELP)] = None,
    option: Annotated[
        str | None, typer.Option("--profile", metavar="NAME|FILE", help="The same, as a flag.")
    ] = None,
) -> Result:
    """Show the compatibility profile: what a VM must offer the guest."""
    from ...profiles import catalog
    from ...profiles.describe import requirements, sizes

    chosen, group = catalog.profile(name or option or catalog.DEFAULT_PROFILE), catalog.group()
    bundled = [path.stem for path in catalog.profile_files()]
    data = {
        "profile": chosen.model_dump(mode="json"),
        "group": group.model_dump(mode="json"),
        "bundled": bundled,
    }
    show: list[str | Table] = [
        f"{chosen.name} {chosen.version}: {chosen.description}",
        Table(["field", "must be"], list(requirements(chosen).items())),
        f"{group.title}: at least {sizes(group.minimum)}; for production, {sizes(group.recommended)}.",
        f"Bundled profiles: {', '.join(bundled)}.",
    ]
    return Result(data, show=show)


@command(
    app,
    "check-vm",
    "virsh dumpxml kcp1 > kcp1.xml && omnia-guest check-vm kcp1.xml",
    "omnia-guest check-vm 101.conf 102.conf 103.conf --json",
)
def check_vm(
    files: Annotated[list[Path], typer.Argument(help="libvirt domain XML or Proxmox VE config files.")],
    profile: Annotated[str | None, typer.Option(metavar="NAME|FILE", help=_PROFILE_HELP)] = None,
    group: Annotated[str, typer.Option(help="Whose minimum sizes count.")] = "service_kube_control_plane",
) -> Result:
    """Judge VM definitions against the profile, offline, and name the settings to change."""
    from ...configure.delivery.vmdefs.definition import SHOWN_FACTS
    from ...configure.delivery.vmdefs.judge import check_files
    from ...core.findings import errors
    from ...inventory import rows
    from ...profiles import catalog
    from ...profiles.describe import words

    chosen = catalog.profile(profile or catalog.DEFAULT_PROFILE)
    role = rows.parse_group(group.replace("-", "_")).role
    definitions, findings = check_files(files, chosen, catalog.group(role).minimum)
    failed = {finding.file for finding in errors(findings)}
    vms, show = [], list[str | Table]()
    for each in definitions:
        facts, fits = {key: each.values[key] for key in SHOWN_FACTS}, str(each.path) not in failed
        vms.append(
            {"file": str(each.path), "name": each.name, "source": each.source, "ok": fits, "facts": facts}
        )
        show.append(f"{each.path} {'fits' if fits else 'does not fit'} the profile {chosen.label}.")
        show += [
            f"  {key:<16} {words('unknown' if value is None else value, 'and')}"
            for key, value in facts.items()
        ]
    return Result({"profile": chosen.label, "vms": vms}, findings, show)
