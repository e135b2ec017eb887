"""Fill the hand-off page from a site, its verified release and the platforms' data."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import jinja2

from ...evidence.verify import Verified
from ...inventory.site import Site
from ...profiles import describe, platforms
from ...profiles.model import Group, Sizes
from .commands import Host, Order, script


@dataclass(frozen=True)
class Handoff:
    page: str  # Markdown
    vms: list[dict[str, Any]]


def handoff(
    site: Site,
    release: Verified,
    group: Group,
    sizes: Sizes,
    host: Host,
    platform_names: Sequence[str] = (),
) -> Handoff:
    """With no platform named, the page covers those that use the site's profile."""
    profile = release.profile
    chosen = [platforms.load(name) for name in dict.fromkeys(platform_names)]
    chosen = chosen or [each for each in platforms.every() if each.profile == profile.name]
    order = Order(release.qcow2.name, release.disk_sha256, sizes, host)
    vms = [
        {
            **node.model_dump(mode="json"),
            **sizes.model_dump(),
            "seed": f"{node.hostname}.iso",
            "commands": {each.name: text for each in chosen if (text := script(each, node, order))},
        }
        for node in site.nodes
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # Each of the user's values here has passed a pattern that leaves no room for markup.
    page = environment.get_template("page.md.j2").render(
        site=site,
        subnet=IPv4Network((site.cluster.vip, site.network.prefix), strict=False),
        release=release,
        disks={path.name: release.digests[path.name] for path in (release.qcow2, release.raw)},
        profile=profile,
        requirements=describe.requirements(profile),
        group=group,
        sizes=describe.sizes(sizes),
        minimum=describe.sizes(group.minimum),
        disk_gib=sizes.disk_gib,
        platforms=chosen,
        vms=vms,
    )
    return Handoff(page, vms)
