"""One secret seed a node, and the known_hosts that matches them."""

import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..core import documents, files
from ..core.findings import Failure, Finding, Severity, Stage
from ..core.text import read_text
from ..inventory.login_keys import authorized_keys
from ..inventory.site import Node, Site
from . import configdrive, nocloud

Format = Literal["nocloud", "configdrive"]
_NIC = "admin0"
# Debian's own. cloud-init leaves an account that exists as it is, and none of these may log in.
_ACCOUNTS = re.compile(
    r"root|daemon|bin|sys|sync|games|man|lp|mail|news|uucp|proxy|www-data|backup|list|irc|_apt|nobody"
    r"|etcd|messagebus|sshd|systemd-(network|resolve|timesync)"
)
# useradd fails where a group has the user's name, unless it is given a group.
_GROUPS = re.compile(
    r"adm|tty|disk|kmem|dialout|fax|voice|cdrom|floppy|tape|sudo|audio|dip|operator|src|shadow|utmp|video"
    r"|sasl|plugdev|staff|users|nogroup|clock|input|kvm|netdev|render|sgx|_ssh|systemd-journal"
)


class Identity(documents.Model):
    """Kept between runs: a new instance id would make cloud-init treat the guest as a new machine."""

    format: Literal[1] = 1
    instance_id: str
    host_private_key: str
    host_public_key: str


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
    user = _user(site)
    networks = {node.hostname: _network(site, node) for node in site.nodes}
    folder = out or site.seeds
    for each in (site.state, site.seeds):
        files.make_private_folder(each)
    if not folder.is_dir():
        files.make_private_folder(folder)
    seeds, host_keys = Seeds({}, folder / "known_hosts", {}, [], {}, []), {}
    with files.lock(site.seeds / ".lock", stage=Stage.INPUT, timeout=30):
        for node in site.nodes:
            name = node.hostname
            kept, iso = site.seeds / f"{name}.identity.json", folder / f"{name}.iso"
            if not kept.exists():
                seeds.new.append(name)
                if iso.exists():
                    raise Failure(_identity_lost(name, kept, iso))
            identity = _identity(kept)
            user_data = _user_data(site, identity, user)
            image = configdrive.image if format == "configdrive" else nocloud.image
            files.write(
                iso,
                image(identity.instance_id, name, user_data | _nic_name(node), networks[name]),
                mode=0o600,
            )
            if format == "configdrive":
                seeds.user_data[name] = folder / f"{name}.user-data"
                files.write(seeds.user_data[name], configdrive.user_data_text(name, user_data), mode=0o600)
            seeds.isos[name], seeds.instance_ids[name] = iso, identity.instance_id
            host_keys[_host_names(site, node)] = identity.host_public_key
        for path in {site.seeds / "known_hosts", seeds.known_hosts}:
            _write_known_hosts(path, host_keys)
    if site.known_hosts not in (site.seeds / "known_hosts", seeds.known_hosts.absolute()):
        message = f"The site reads host keys from {site.known_hosts}, which was not changed."
        fix = f"Add the lines of {seeds.known_hosts} to it, or leave ssh.known_hosts out."
        seeds.warnings.append(Finding(Stage.INPUT, message, fix, Severity.WARNING, field="ssh.known_hosts"))
    return seeds


def _identity_lost(name: str, kept: Path, iso: Path) -> Finding:
    message = f"{iso} exists, but {kept} does not. A new seed would have another instance id and host key."
    fix = "Name the state folder of the earlier run. For a new identity, remove the ISO too."
    return Finding(Stage.INPUT, message, fix, node=name, field="state", file=str(iso))


def _host_names(site: Site, node: Node) -> tuple[str, ...]:
    names, port = (node.hostname, str(node.address)), site.ssh.port
    return names if port in (None, 22) else (*names, *(f"[{name}]:{port}" for name in names))


def _write_known_hosts(path: Path, keys: dict[tuple[str, ...], str]) -> None:
    """Lines about other hosts stay: a jump host's, or those of nodes that this run does not list."""
    ours = {name for names in keys for name in names}
    before = read_text(path).split("\n") if path.exists() else []
    others = [line for line in before if line.strip() and not ours & set(line.split()[0].split(","))]
    lines = [*others, *(f"{','.join(names)} {key}" for names, key in keys.items())]
    files.write(path, "".join(f"{line}\n" for line in lines))


def _identity(path: Path) -> Identity:
    if path.exists():
        return documents.load_json(path, Identity, stage=Stage.INPUT)
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    identity = Identity(
        instance_id=str(uuid.uuid4()), host_private_key=private.decode(), host_public_key=public.decode()
    )
    files.write_json(path, identity.model_dump(), mode=0o600)
    return identity


def _user(site: Site) -> dict[str, object]:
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
        "ssh_authorized_keys": authorized_keys(site.ssh),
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


def _nic_name(node: Node) -> dict[str, object]:
    """cloud-init renames the NIC only while the seed is attached, and the address depends on that name."""
    link = f"[Match]\nPermanentMACAddress={node.mac}\n\n[Link]\nName={_NIC}\n"
    return {"write_files": [{"path": f"/etc/systemd/network/10-{_NIC}.link", "content": link}]}


def _network(site: Site, node: Node) -> dict[str, object]:
    if node.mac is None:
        message = "A seed finds the admin NIC by its MAC address, and this node has none."
        raise Failure(Finding(Stage.INPUT, message, "Add its `mac`.", node=node.hostname, field="mac"))
    network = site.network
    admin: dict[str, object] = {
        "match": {"macaddress": node.mac},
        "set-name": _NIC,
        "dhcp4": network.dhcp,
    }
    if not network.dhcp:
        admin["addresses"] = [f"{node.address}/{network.prefix}"]
    if network.gateway:
        # Some of cloud-init's renderers fail on `to: default`.
        admin["routes"] = [{"to": "0.0.0.0/0", "via": str(network.gateway)}]
    if network.dns:
        admin["nameservers"] = {"addresses": [str(server) for server in network.dns]}
    return {"version": 2, "ethernets": {_NIC: admin}}
