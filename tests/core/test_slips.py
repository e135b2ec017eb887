"""After one small slip, a file reads the same, is refused with its line, or changes only that value."""

import dataclasses
import os
import random
import re

import pytest
from omnia_guest.builder.contents import policy
from omnia_guest.configure.images import manifests
from omnia_guest.core import documents
from omnia_guest.core.findings import Failure, raise_on_errors
from omnia_guest.inventory.load import take_inventory
from omnia_guest.inventory.mapping import read_mapping
from omnia_guest.inventory.rows import Row, mac_findings
from omnia_guest.inventory.sitefile import read_site_file
from omnia_guest.profiles.model import Group
from omnia_guest.qualify.proxmox import server
from omnia_guest.rollout.planning.topology import Topology
from pydantic import BaseModel
from ruamel.yaml import YAML

from tests.core import test_saved_forms as forms
from tests.inventory import files

# SLIPS=10000 tries every slip.
TRIES = int(os.environ.get("SLIPS", "40"))
DROPPED = " :,-\"'"
PLACES = {"line", "column", "file", "path", "places", "written_mac"}

SITE = """\
ssh: {identity: id, user: admin, port: 2222, accept_new_host_keys: true}
network: {prefix: 23, gateway: 192.0.2.1, dns: [192.0.2.2, 192.0.2.3], ntp: [a.example.org, 192.0.2.4]}
cluster: {vip: 192.0.2.10, name: "blue-1", node_names: hostname}
nodes:
  - {hostname: kcp1, address: 192.0.2.11, mac: 52:54:00:12:34:56}
worker_nodes: [{hostname: kw1, address: 192.0.2.21}, {hostname: kw2, address: 192.0.2.22}]
addons: {manifests: [{chart: web.tgz, values: [a.yml, b.yml], name: web, namespace: shop}]}
"""
POLICY = """\
format: 1
threshold: high
licences:
  allow: [MIT, Apache-*]
  deny: [BUSL-*, SSPL-*]
  vouched_by: [debian, conda-forge]
  declare:
    pkg:golang/stdlib: BSD-3-Clause
"""
ADDON = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  template:
    spec:
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: web
          image: "registry.example/web:1"
          imagePullPolicy: Always
        - name: log
          image: registry.example/log
"""


def omnia_file(name):
    def load(path):
        folder = files.omnia_folder(path.parent / "input")
        (folder / name).write_bytes(path.read_bytes())
        found = take_inventory(read_site_file(None, {"omnia.input": str(folder)}))
        raise_on_errors(found.findings)
        return {key: str(placed.value) for key, placed in found.values.items() if key != "omnia.cluster"}

    return load


def rows_with_macs(path):
    rows = read_mapping(path).rows
    raise_on_errors(mac_findings(rows, needed=lambda _: True))
    return rows


def resolved(path):
    names = [*(f"node{number:03}" for number in range(1, 129)), "login1"]
    rows = [Row(name, None, None, "slurm_node", "slurm_node", "", "map.csv", 2) for name in names]
    topology = Topology(path)
    raise_on_errors(topology.resolve(rows, rows).findings)
    return topology.file


def as_blocks(text):
    """The same document with no brackets, for its slips are others."""
    return documents.dump_yaml(YAML(typ="safe").load(text)).replace('"', "'")


KINDS = {
    **forms.KINDS,
    "topology": (resolved, forms.KINDS["topology"][1]),
    "policy": (policy.load, POLICY),
    "site in brackets": (forms.KINDS["site"][0], SITE),
    "proxmox": (
        server.load,
        re.sub(r"(?m)^(ca|token_file):.*\n", "", (forms.ROOT / "examples/proxmox.yml").read_text())
        + "vlan: 7\ngateway: 192.0.2.1\n",
    ),
    "group": (
        lambda path: documents.load(path, Group),
        (forms.ROOT / "profiles/groups/service_kube_control_plane.yml").read_text(),
    ),
    "mapping": (rows_with_macs, files.MAPPING),
    "quoted mapping": (rows_with_macs, re.sub(r"[^,\n]+", r'"\g<0>"', files.MAPPING)),
    "omnia_config": (omnia_file("omnia_config.yml"), files.OMNIA_CONFIG),
    "ha_config": (omnia_file("high_availability_config.yml"), files.HA_CONFIG),
    "network_spec": (omnia_file("network_spec.yml"), files.NETWORK_SPEC),
    "add-on": (lambda path: manifests.read(path).workloads, ADDON),
}
for _kind in ("site in brackets", "settings", "topology", "manifest", "build", "trust", "policy"):
    KINDS[f"{_kind.split()[0]} in blocks"] = KINDS[_kind][0], as_blocks(KINDS[_kind][1])


def slips(text):
    """Each (start, end, what was typed in its place)."""
    for match in re.finditer(f"[{re.escape(DROPPED)}]", text):
        yield *match.span(), ""
    for pattern in (r"(?m)^  ", r"(?m)^ {3,}", r"(?<![^ \n])- "):
        yield from ((*match.span(), "") for match in re.finditer(pattern, text))
    for key in re.finditer(r"[A-Za-z_]{3,}(?=\"?:\s)|\b[A-Z_]{6,}\b", text):
        middle = key.start() + len(key[0]) // 2
        yield middle, middle + 1, ""
        yield middle, middle + 2, text[middle : middle + 2][::-1]


def leaves(value, at=""):
    """Each value as `key/key=value`."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {key: getattr(value, key) for key in value.__dataclass_fields__ if key not in PLACES}
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in leaves(item, f"{at}/{key}")]
    if isinstance(value, list | tuple | set):
        items = sorted(value) if isinstance(value, set) else value
        return [leaf for index, item in enumerate(items) for leaf in leaves(item, f"{at}/{index}")]
    return [f"{at}={value}"]


def is_touched(before, after, old, new):
    """The one differs from the other by this slip alone."""
    spots = (match.start() for match in re.finditer(f"(?={re.escape(old)})", before))
    # A default port or tag may be added to it, and of two quotes the other becomes text.
    return any(after.startswith(before[:spot] + new + before[spot + len(old) :]) for spot in spots) or (
        old in "\"'" and after.replace(old, "").rstrip(": ") == before
    )


@pytest.mark.parametrize("kind", KINDS)
def test_one_slip_loses_nothing_else(tmp_path, kind):
    (load, text), path = KINDS[kind], tmp_path / "file"
    path.write_text(text)
    for name in re.findall(r"[\w-]+\.(?:pub|ya?ml)", text):
        (tmp_path / name).touch()
    clean = leaves(load(path))
    assert len(clean) > 2
    every, wrong = list(slips(text)), []
    for start, end, new in random.Random(kind).sample(every, min(TRIES, len(every))):
        path.write_text(text[:start] + new + text[end:])
        slip = f"{text[:start][-30:]}<{text[start:end]}|{new}>{text[end:][:20]}"
        try:
            found = leaves(load(path))
        except Failure as failure:
            if not (failure.findings[0].line and failure.findings[0].fix):
                wrong.append((slip, str(failure)))
            continue
        changed = [pair for pair in zip(clean, found, strict=False) if pair[0] != pair[1]]
        if len(found) != len(clean) or not all(is_touched(*pair, text[start:end], new) for pair in changed):
            wrong.append((slip, sorted(set(clean) - set(found))[:2], sorted(set(found) - set(clean))[:2]))
    assert not wrong, "\n".join(map(repr, wrong))
