"""Commands that prepare what the virtualization owner needs, before any VM exists."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..common.app import Result, Table, command, new_app
from .options import Opened, SiteOptions

app = new_app("")


def _about(opened: Opened) -> dict[str, object]:
    release = opened.admitted.releases[0]
    return {
        "version": release.version,
        "grade": release.grade,
        "disk_sha256": release.disk_sha256,
        "candidate": release.candidate,
        "left_alone": [row.hostname for row in opened.left_alone],
    }


@command(
    app,
    "seed",
    "omnia-guest seed --site site.yml",
    "omnia-guest seed --input /opt/omnia/input/project_default --release dist/latest --key release.pub",
    "omnia-guest seed --rescue --ssh-identity ~/.ssh/new_key",
)
def seed(
    site: SiteOptions,
    format: Annotated[
        Literal["nocloud", "configdrive"] | None, typer.Option(help="Default: the profile's own.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: seeds/ in the state folder.")
    ] = None,
    rescue: Annotated[
        bool, typer.Option("--rescue", help="For a lost SSH key: seeds that only let the site's keys in.")
    ] = False,
) -> Result:
    """Write each node's secret seed ISO, and a known_hosts. Run again, it keeps instance ids and keys."""
    from ...core.findings import Finding, Severity, Stage
    from ...seed.nodes import write_seeds
    from ...seed.rescue import write_rescue_seeds

    opened = site.open_for_delivery(new_vms=not rescue)
    profile, warnings = opened.admitted.releases[0].profile, list(opened.warnings)
    format = format or ("configdrive" if profile.datasource.types[0] == "configdrive" else "nocloud")
    if format not in profile.datasource.types:
        message = f"The profile {profile.name} allows no {format} seed, so these guests would not pass it."
        able = [
            name
            for name, each in opened.admitted.releases[0].profiles.items()
            if format in each.datasource.types
        ]
        fix = f"Set `profile: {able[0]}` in site.yml." if able else "Leave --format out."
        warnings.append(Finding(Stage.PROFILE, message, fix, Severity.WARNING, field="datasource"))
    made = (write_rescue_seeds if rescue else write_seeds)(opened.site, format, out)
    seeds = [
        {
            **node.model_dump(mode="json"),
            "iso": made.isos[node.hostname],
            "user_data": made.user_data.get(node.hostname),
            "instance_id": made.instance_ids[node.hostname],
            "identity": "new" if node.hostname in made.new else "kept",
        }
        for node in opened.site.nodes
    ]
    columns = ["hostname", "address", "mac", "identity", "iso"]
    show: list[str | Table] = [Table(columns, [[each[key] for key in columns] for each in seeds])]
    if opened.left_alone:
        show.append(
            f"Left alone: {len(opened.left_alone):,} of other groups; `omnia-guest inventory` lists them."
        )
    flag = "" if opened.site.is_control_plane else f" --group {opened.admitted.group.name}"
    if rescue:
        show += [
            "One VM at a time, the owner attaches its rescue seed in place of its seed, and reboots it.",
            f"Then `omnia-guest configure{flag}` removes the keys that ssh.authorized_keys, if set, "
            "does not list.",
        ]
    else:
        show += [
            f"Host keys: {made.known_hosts}",
            f"The seeds are secrets. Next: `omnia-guest handoff{flag}`.",
        ]
    data = {"seed_format": format, "rescue": rescue, "seeds": seeds, "known_hosts": made.known_hosts}
    return Result(_about(opened) | data, warnings + made.warnings, show)


@command(
    app,
    "handoff",
    "omnia-guest handoff --site site.yml",
    "omnia-guest handoff --platform proxmox --bridge vmbr1 --storage ceph --out handoff.md",
)
def handoff(
    site: SiteOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: handoff.md in the state folder.")
    ] = None,
    platform: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="libvirt, proxmox or nutanix-ahv. Default: those of the profile."),
    ] = None,
    size: Annotated[Literal["recommended", "minimum"], typer.Option(help="The VMs' size.")] = "recommended",
    bridge: Annotated[str | None, typer.Option(metavar="NAME", help="Default: br0, or vmbr0.")] = None,
    image_dir: Annotated[
        str, typer.Option(metavar="DIR", help="For the disks on a libvirt host.")
    ] = "/var/lib/libvirt/images",
    storage: Annotated[str, typer.Option(metavar="NAME", help="For the disks on Proxmox VE.")] = "local-lvm",
    nic_bridge: Annotated[
        list[str] | None,
        typer.Option(metavar="NIC=BRIDGE", help="For a NIC of network.nics. Default: br1, or vmbr1, and up."),
    ] = None,
) -> Result:
    """Write the one page that the virtualization owner needs, with the commands for them to run."""
    from ...configure.delivery import handoff_page
    from ...core import files

    opened = site.open_for_delivery()
    bridges = dict(each.partition("=")[::2] for each in nic_bridge or ())
    group, host = opened.admitted.group, handoff_page.Host(bridge, image_dir, storage, bridges)
    sizes = group.minimum if size == "minimum" else group.recommended
    release = opened.admitted.releases[0]
    made = handoff_page.handoff(opened.site, release, group, sizes, host, platform or ())
    if not out:
        files.make_private_folder(opened.site.state)
    name = "handoff.md" if opened.site.is_control_plane else f"handoff-{group.name}.md"
    path = out or opened.site.state / name
    path = path / name if path.is_dir() else path
    files.write(path, made.page)
    data = {"page": path, "vms": made.vms}
    return Result(_about(opened) | data, opened.warnings, [made.page, f"This page is in {path}."])
