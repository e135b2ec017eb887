"""One secret seed a node, and the known_hosts that matches them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..core import files
from ..core.findings import Failure, Finding, Severity, Stage, raise_on_errors
from ..inventory import known_hosts
from ..inventory.login_keys import authorized_keys
from ..inventory.site import Site
from . import configdrive, identities, network, nocloud, settings
from .identities import Identity as Identity
from .identities import Kept

Format = Literal["nocloud", "configdrive"]
# Debian's own. cloud-init leaves an account that exists as it is, and none of these may log in.
_ACCOUNTS = re.compile(
    r"root|daemon|bin|sys|sync|games|man|lp|mail|news|uucp|proxy|www-data|backup|list|irc|_apt|nobody"
    r"|etcd|messagebus|sshd|systemd-(network|resolve|timesync)"
)
# useradd fails where a group has the user's name, unless it is given a group.
_GROUPS = re.compile(
    r"adm|tty|disk|kmem|dialout|fax|voice|cdrom|floppy|tape|sudo|audio|dip|operator|src|shadow|utmp|video"
    r"|sasl|plugdev|staff|users|nogroup|clock|input|kvm|netdev|render|sgx|_ssh|systemd-journal|sugroup"
)


@dataclass(frozen=True)
class Seeds:
    isos: dict[str, Path]  # by hostname
    known_hosts: Path
    instance_ids: dict[str, str]
    new: list[str]  # the nodes that had no identity before this run
    user_data: dict[str, Path]  # with config drives: the text to paste where a platform makes the drive
    warnings: list[Finding]


def write_seeds(site: Site, format: Format = "nocloud", out: Path | None = None) -> Seeds:
    """Identities stay in the site's state. `out` takes the seeds instead, and a copy of known_hosts."""
    keys = authorized_keys(site.ssh)
    user = _user(site, keys)
    networks = {node.hostname: network.for_node(site.network, node) for node in site.nodes}
    folder = out or site.seeds
    for each in (site.state, site.seeds):
        files.make_private_folder(each)
    if not folder.is_dir():
        files.make_private_folder(folder)
    seeds, written = Seeds({}, folder / "known_hosts", {}, [], {}, []), {}
    image = configdrive.image if format == "configdrive" else nocloud.image
    with files.lock(site.seeds / ".lock", stage=Stage.INPUT, timeout=30):
        kept = identities.load(site.seeds, folder)
        matched = identities.match(site.nodes, kept)
        raise_on_errors(_lost_identities(site, folder, kept))
        identities.record(site.seeds, kept, {})  # before the files that told of an unrecorded one change
        settled = identities.settle(site.seeds, list(networks), kept, matched)
        for node in site.nodes:
            name = node.hostname
            identity, net, iso = settled[name], networks[name], folder / f"{name}.iso"
            user_data = _user_data(site, identity, user)
            files.write(
                iso, image(identity.instance_id, name, user_data | net.user_data, net.config), mode=0o600
            )
            if format == "configdrive":
                seeds.user_data[name] = folder / f"{name}.user-data"
                text = configdrive.user_data_text(name, user_data | net.pasted)
                files.write(seeds.user_data[name], text, mode=0o600)
            seeds.isos[name], seeds.instance_ids[name] = iso, identity.instance_id
            written[identity.instance_id] = now = settings.of_node(site, node, keys, format)
            if name in matched:
                seeds.warnings.extend(settings.changes(site, matched[name].settings, now))
            else:
                seeds.new.append(name)
        for path in {site.seeds / "known_hosts", seeds.known_hosts}:
            _write_known_hosts(path, site, settled)
        identities.record(site.seeds, kept, written)
    if site.known_hosts not in (site.seeds / "known_hosts", seeds.known_hosts.absolute()):
        message = f"The site reads host keys from {site.known_hosts}, which was not changed."
        fix = f"Add the lines of {seeds.known_hosts} to it, or leave ssh.known_hosts out."
        seeds.warnings.append(Finding(Stage.INPUT, message, fix, Severity.WARNING, field="ssh.known_hosts"))
    return seeds


def _lost_identities(site: Site, folder: Path, kept: Sequence[Kept]) -> Iterator[Finding]:
    """An ISO may be the last copy of its key. That of a node which has another name by now is not."""
    known = {each.identity.instance_id for each in kept}
    for name in (node.hostname for node in site.nodes):
        path, iso = identities.path_of(site.seeds, name), folder / f"{name}.iso"
        if not path.exists() and iso.exists() and settings.in_iso(iso)[0] not in known:
            message = (
                f"{iso} exists, but {path} does not. A new seed would have another instance id and host key."
            )
            fix = "Name the state folder of the earlier run. For a new identity, remove the ISO too."
            yield Finding(Stage.INPUT, message, fix, node=name, field="state", file=str(iso))


def _write_known_hosts(path: Path, site: Site, settled: Mapping[str, Identity]) -> None:
    """Omnia logs in to the VIP, which any node may hold."""
    port = site.ssh.port
    shared = site.omnia.authorized_keys and site.is_control_plane
    vip = known_hosts.names([site.cluster.vip] if shared else [], port)
    own = {node.hostname: known_hosts.names([node.hostname, node.address], port) for node in site.nodes}
    listed = {name for names in own.values() for name in names}
    entries: list[tuple[Sequence[str], str]] = []
    for line in known_hosts.lines(path):  # a node that this run does not list keeps its key, but not the VIP
        hosts, _, key = line.partition(" ")
        names = [name for name in hosts.split(",") if name not in vip]
        if set(vip) & set(hosts.split(",")) and names and not listed & set(names):
            entries.append((names, key))
    entries += [((*names, *vip), settled[name].host_public_key) for name, names in own.items()]
    known_hosts.write(path, entries)


def _user(site: Site, keys: list[str]) -> dict[str, object]:
    name = site.ssh.user
    if _ACCOUNTS.fullmatch(name):
        message = f"{name} is a system account of the guest, and cannot log in."
        fix = "Name another user, or leave it out. The seed makes that user, with sudo."
        raise Failure(Finding(Stage.INPUT, message, fix, field="ssh.user", found=name))
    user: dict[str, object] = {
        "name": name,
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "lock_passwd": True,
        "ssh_authorized_keys": keys,
    }
    return user | {"primary_group": "users"} if _GROUPS.fullmatch(name) else user


def _user_data(site: Site, identity: Identity, user: dict[str, object]) -> dict[str, object]:
    data: dict[str, object] = {
        "users": [user],
        "ssh_pwauth": False,
        "ssh_keys": {
            "ed25519_private": identity.host_private_key,
            "ed25519_public": identity.host_public_key,
        },
    }
    if site.network.ntp:
        data["ntp"] = {"enabled": True, "servers": site.network.ntp}
    return data
