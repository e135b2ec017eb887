"""One secret seed a node, and the known_hosts that matches them."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..core import documents, files
from ..core.findings import Failure, Finding, Stage
from ..core.text import read_text
from ..inventory.site import Node, Site
from . import nocloud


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


def write_seeds(site: Site) -> Seeds:
    authorized = _authorized_keys(site)
    site.seeds.mkdir(parents=True, exist_ok=True, mode=0o700)
    isos, known = {}, []
    with files.lock(site.seeds / ".lock", stage=Stage.INPUT, timeout=30):
        for node in site.nodes:
            identity = _identity(site.seeds / f"{node.hostname}.identity.json")
            user_data = _user_data(site, identity, authorized)
            isos[node.hostname] = site.seeds / f"{node.hostname}.iso"
            image = nocloud.image(identity.instance_id, node.hostname, user_data, _network(site, node))
            files.write(isos[node.hostname], image, mode=0o600)
            known.append(f"{node.hostname},{node.address} {identity.host_public_key}\n")
        files.write(site.seeds / "known_hosts", "".join(known))
    return Seeds(isos, site.seeds / "known_hosts")


def _authorized_keys(site: Site) -> list[str]:
    beside = [Path(f"{site.ssh.identity}.pub")] if site.ssh.identity else []
    lines = [
        line.strip() for path in site.ssh.authorized_keys or beside for line in read_text(path).split("\n")
    ]
    if keys := [line for line in lines if line and not line.startswith("#")]:
        return keys
    fix = "Name a public key file in ssh.authorized_keys."
    raise Failure(
        Finding(Stage.INPUT, "No key could log in to the guests.", fix, field="ssh.authorized_keys")
    )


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


def _user_data(site: Site, identity: Identity, authorized: list[str]) -> dict[str, object]:
    user = {
        "name": site.ssh.user,
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "lock_passwd": True,
        "ssh_authorized_keys": authorized,
    }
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


def _network(site: Site, node: Node) -> dict[str, object]:
    if node.mac is None:
        message = "A seed finds the admin NIC by its MAC address, and this node has none."
        raise Failure(Finding(Stage.INPUT, message, "Add its `mac`.", node=node.hostname, field="mac"))
    network = site.network
    admin: dict[str, object] = {
        "match": {"macaddress": node.mac},
        "set-name": "admin0",
        "dhcp4": network.dhcp,
    }
    if not network.dhcp:
        admin["addresses"] = [f"{node.address}/{network.prefix}"]
    if network.gateway:
        # Some of cloud-init's renderers fail on `to: default`.
        admin["routes"] = [{"to": "0.0.0.0/0", "via": str(network.gateway)}]
    if network.dns:
        admin["nameservers"] = {"addresses": [str(server) for server in network.dns]}
    return {"version": 2, "ethernets": {"admin0": admin}}
