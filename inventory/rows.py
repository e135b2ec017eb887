"""A node as a file lists it, its functional group's name, and what must hold among a file's nodes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address
from typing import NamedTuple

from ..core.findings import Finding
from . import values
from .places import Place

CONTROL_PLANE = "service_kube_control_plane"
WORKER = "service_kube_node"
ROLES = (CONTROL_PLANE, WORKER, "slurm_control_node", "slurm_node", "login_node", "login_compiler_node", "os")
FLEXIBLE = "fg_"
_ARCH = re.compile(r"_(x86_64|aarch64)$")
# After a role of Omnia's own any OS name is plain to see. A flexible group's label could end like one.
_BUILT_IN = re.compile(rf"({'|'.join(ROLES)})(?:_first)?(?:_([a-z]+)(?:_\d+)+)?")
_OTHER = re.compile(r"(.+?)(?:_(rhel|rocky|ubuntu|sles|debian|almalinux)(?:_\d+){1,3})?", re.DOTALL)


class GroupName(NamedTuple):
    role: str
    os: str | None
    arch: str | None

    @property
    def known(self) -> bool:
        return self.role in ROLES or self.role.startswith(FLEXIBLE)


@lru_cache(maxsize=1024)
def parse_group(functional_group: str) -> GroupName:
    name = functional_group.strip().lower()
    arch = _ARCH.search(name)
    stem = name[: arch.start()] if arch else name
    match = _BUILT_IN.fullmatch(stem) or _OTHER.fullmatch(stem)
    role, system = match.groups() if match else (stem, None)
    return GroupName(role, system, arch[1] if arch else None)


COLUMNS = {
    "functional_group": "FUNCTIONAL_GROUP_NAME",
    "group": "GROUP_NAME",
    "hostname": "HOSTNAME",
    "mac": "ADMIN_MAC",
    "address": "ADMIN_IP",
    "service_tag": "SERVICE_TAG",
    "xname": "XNAME",
    "bmc_address": "BMC_IP",
}


@dataclass(frozen=True, slots=True)
class Row:
    hostname: str
    address: IPv4Address
    mac: str | None  # None when it is missing or not a MAC address
    role: str  # the functional group without `_first`, OS and architecture
    functional_group: str
    group: str  # the scalable unit, as written
    file: str | None
    line: int | None
    service_tag: str = ""
    xname: str = ""
    bmc_address: str = ""
    written_mac: str | None = None  # None when the file has no place for one
    places: Mapping[str, Place] | None = None  # for a node that is not a table's row

    def place(self, key: str) -> Place:
        """Where the attribute `key` was written."""
        if self.places:
            return self.places.get(key, self.places["hostname"])
        return Place(COLUMNS[key], self.file, self.line, COLUMNS[key])

    def to_json(self) -> dict[str, str | None]:
        return {
            "hostname": self.hostname,
            "address": str(self.address),
            "mac": self.mac,
            "role": self.role,
            "functional_group": self.functional_group,
            "group": self.group or None,
        }


def duplicates(rows: Sequence[Row]) -> Iterator[Finding]:
    for key in ("hostname", "address"):
        for row, first in _repeats(rows, key):
            yield _repeated(row, first, key, error=True)


def mac_findings(rows: Sequence[Row], needed: Callable[[Row], bool] = lambda _: False) -> list[Finding]:
    """Bad and repeated MACs: errors where the work needs a row's MAC, and warnings elsewhere."""
    findings = []
    for row in rows:
        if row.mac is None and (needed(row) or row.written_mac is not None):
            findings.append(_bad_mac(row, needed(row)))
        elif row.mac and (int(row.mac[:2], 16) & 1 or row.mac == "00:00:00:00:00:00"):
            reason = "a NIC's MAC address is not zero, and its first octet is even, as in 52:54:00:12:34:56"
            findings.append(row.place("mac").invalid(row.mac, reason, error=needed(row), node=row.hostname))
    for row, first in _repeats(rows, "mac"):
        findings.append(_repeated(row, first, "mac", error=needed(row) or needed(first)))
    return findings


def _bad_mac(row: Row, error: bool) -> Finding:
    if row.written_mac:
        return row.place("mac").invalid(row.written_mac, values.MAC_FORM, error=error, node=row.hostname)
    unused = "52:54:00:" + row.address.packed[1:].hex(":")
    fix = f"Give the admin NIC's MAC. For a VM that does not exist yet, choose one, such as {unused}."
    return row.place("mac").finding("It has no MAC address.", fix, error=error, node=row.hostname)


def _repeats(rows: Sequence[Row], key: str) -> Iterator[tuple[Row, Row]]:
    seen: dict[object, Row] = {}
    for row in rows:
        value = getattr(row, key)
        if value is not None and (first := seen.setdefault(value, row)) is not row:
            yield row, first


def _repeated(row: Row, first: Row, key: str, error: bool) -> Finding:
    noun, value = {"mac": "MAC address"}.get(key, key), str(getattr(row, key))
    where = f"on line {first.line}" if first.line else f"in {first.place(key)}"
    message = f"Duplicate {noun}: {value} is already {where} ({first.hostname})."
    fix = f"Give each node its own {noun}."
    return row.place(key).finding(message, fix, error=error, node=row.hostname, found=value)
