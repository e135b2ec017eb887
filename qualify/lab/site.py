"""A scenario's site.yml, SSH key and seeds, made as an administrator makes them."""

from pathlib import Path

from ...core import documents, files, process
from ...core.findings import Stage
from ...evidence import layout
from ...inventory.load import complete, load_site
from ...inventory.rules import Needs
from ...inventory.site import Node, Site
from ...inventory.sitefile import read_site_file
from ...profiles.catalog import FIRST_GROUP
from ...seed import configdrive
from ...seed.nodes import write_seeds
from ..scenarios.scenario import Scenario
from .plan import Plan
from .provider import Guest, Segment


def write(home: Path, plan: Plan, scenario: Scenario, segment: Segment) -> Site:
    home.mkdir(parents=True, mode=0o700)
    keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "omnia-lab", "-f", str(home / "key")]
    process.run(keygen, stage=Stage.PROVIDER, timeout=60)
    files.write(home / "ssh_config", "")  # the host's own must not send the lab through a jump host
    content = {
        "format": 1,
        "trust": str(plan.trust),
        "profile": scenario.profile,
        "ssh": {"identity": "key", "config": "ssh_config"},
        "network": segment.network.model_dump(mode="json", exclude_defaults=True),
        "cluster": {"vip": str(segment.vip)},
        "nodes": [node.model_dump(mode="json", exclude_defaults=True) for node in segment.nodes],
        "lab_adjustments": plan.adjustments.get(scenario.name, []),
    }
    if scenario.group != FIRST_GROUP:  # only Omnia's mapping can hold any group
        rows = zip(scenario.groups, segment.nodes, strict=True)
        lines = [f"{group}_x86_64,{node.hostname},{node.address},{node.mac}\n" for group, node in rows]
        files.write(
            home / "mapping.csv", "".join(["FUNCTIONAL_GROUP_NAME,HOSTNAME,ADMIN_IP,ADMIN_MAC\n", *lines])
        )
        vms = [node.hostname for node in segment.nodes[scenario.control_plane :]]
        content |= {"omnia": {"mapping": "mapping.csv"}, "vms": vms}
        del content["nodes"]
    files.write(home / "site.yml", documents.dump_yaml(content))
    return load_site(home / "site.yml").site


def guests(site: Site, plan: Plan, scenario: Scenario) -> list[Guest]:
    drives = any(hardware.datasource == "configdrive" for hardware in scenario.guests)
    further = []
    if scenario.group != FIRST_GROUP:
        further.append(
            complete(read_site_file(site.state.parent / "site.yml"), Needs(group=scenario.group)).site
        )
    nodes, isos = list[Node](), dict[str, Path]()
    for each in (site, *further):
        nodes += each.nodes
        isos |= write_seeds(each, format="configdrive" if drives else "nocloud").isos
    for node, hardware in zip(nodes, scenario.guests, strict=True):
        if hardware.seed == "configdrive-bare":
            bare = configdrive.user_data_only(isos[node.hostname].read_bytes())
            files.write(isos[node.hostname], bare, mode=0o600)
    special = {"none": None, "release": plan.candidate / layout.SEED}
    exhibits = plan.exhibits(scenario.name)
    return [
        Guest(scenario.name, node, hardware, special.get(hardware.seed, isos[node.hostname]), exhibits)
        for node, hardware in zip(nodes, scenario.guests, strict=True)
    ]


def ssh_command(site: Site, address: object) -> list[str]:
    """OpenSSH, so that the lab's view of a guest owes nothing to the product's own client."""
    options = {
        "UserKnownHostsFile": site.known_hosts,
        "GlobalKnownHostsFile": "/dev/null",
        "StrictHostKeyChecking": "yes",
        "IdentitiesOnly": "yes",
        "BatchMode": "yes",
        # The default, a post-quantum exchange, costs an emulated guest seconds for each login.
        "KexAlgorithms": "curve25519-sha256",
        "LogLevel": "ERROR",
    }
    words = [f'-o{key}="{value}"' for key, value in options.items()]
    return ["ssh", "-F", "/dev/null", "-i", str(site.ssh.identity), *words, f"{site.ssh.user}@{address}"]
