"""Each node's instance id and host key, and which node of a changed site each belongs to."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..core import documents, files
from ..core.findings import Stage
from ..inventory import known_hosts
from ..inventory.site import Node
from . import settings
from .settings import ADDRESS, HOSTNAME, MAC, Settings

_SUFFIX = ".identity.json"
_RECORD = "seeded.json"


class Identity(documents.Model):
    """Kept between runs: a new instance id would make cloud-init treat the guest as a new machine."""

    format: Literal[1] = 1
    instance_id: str
    host_private_key: str
    host_public_key: str


class Record(documents.Model):
    """The site's keys that each identity's last seed held, by instance id."""

    format: Literal[1] = 1
    seeds: dict[str, Settings]


@dataclass(frozen=True)
class Kept:
    path: Path
    identity: Identity
    settings: Settings  # of its last seed

    @property
    def name(self) -> str:
        return self.path.name.partition(".")[0]


def path_of(folder: Path, name: str) -> Path:
    return folder / f"{name}{_SUFFIX}"


def load(folder: Path, out: Path) -> list[Kept]:
    """Every identity in the state's `folder`. The ISOs of an earlier run may be there, or in `out`."""
    record = folder / _RECORD
    seeds = documents.load_json(record, Record, stage=Stage.INPUT).seeds if record.exists() else {}
    kept = []
    for path in sorted(folder.glob(f"[!.]*{_SUFFIX}")):
        identity = documents.load_json(path, Identity, stage=Stage.INPUT)
        kept.append(Kept(path, identity, seeds.get(identity.instance_id) or _unrecorded(path, identity, out)))
    return kept


def _unrecorded(path: Path, identity: Identity, out: Path) -> Settings:
    name = path.name.partition(".")[0]
    found: Settings = {HOSTNAME: name}
    for line in known_hosts.lines(path.with_name("known_hosts")):
        hosts, *key = line.split()
        if key[:2] == identity.host_public_key.split()[:2] and hosts.startswith(f"{name},"):
            found[ADDRESS] = hosts.split(",")[1]
    for folder in (out, path.parent):
        instance_id, held = settings.in_iso(folder / f"{name}.iso")
        if instance_id == identity.instance_id:
            return held | found
    return found


def record(folder: Path, kept: Sequence[Kept], written: Mapping[str, Settings]) -> None:
    seeds = {each.identity.instance_id: each.settings for each in kept} | dict(written)
    if seeds:
        files.write_json(folder / _RECORD, Record(seeds=dict(sorted(seeds.items()))).model_dump(), mode=0o600)


def match(nodes: Sequence[Node], kept: Sequence[Kept]) -> dict[str, Kept]:
    """By hostname. Pairs that agree in most of MAC, address and name come first; a tie goes in that order."""

    def agreement(pair: tuple[Node, Kept]) -> tuple[int, ...]:
        node, each = pair
        mac = node.mac is not None and each.settings.get(MAC) == node.mac
        same = (mac, each.settings.get(ADDRESS) == str(node.address), each.name == node.hostname)
        return sum(same), *same, each.path == path_of(each.path.parent, node.hostname)

    matched: dict[str, Kept] = {}
    for node, each in sorted(((node, each) for node in nodes for each in kept), key=agreement, reverse=True):
        taken = each.identity in (other.identity for other in matched.values())
        if agreement((node, each))[0] and node.hostname not in matched and not taken:
            matched[node.hostname] = each
    return matched


def settle(
    folder: Path, names: Sequence[str], kept: Sequence[Kept], matched: Mapping[str, Kept]
) -> dict[str, Identity]:
    """Put each node's identity under its name. No file is overwritten, so no kill can lose a key."""
    places = {each.path: each.path for each in kept}
    for each in kept:
        if each.name in names and each.path == path_of(folder, each.name) and matched.get(each.name) != each:
            # It waits here for its new name, or for a node that comes back.
            places[each.path] = each.path.rename(path_of(folder, f"{each.name}.{uuid.uuid4().hex[:12]}"))
    for name, each in matched.items():
        places[each.path].rename(path_of(folder, name))
    return {
        name: matched[name].identity if name in matched else _new(path_of(folder, name)) for name in names
    }


def _new(path: Path) -> Identity:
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
