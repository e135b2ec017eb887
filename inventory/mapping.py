"""Omnia's pxe_mapping_file.csv, in every 2.x form."""

import difflib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..core.findings import Finding, raise_on_errors
from . import values
from .places import Place, capped, excerpt
from .rows import COLUMNS, CONTROL_PLANE, ROLES, Row, duplicates, mac_findings, parse_group
from .table import ADDRESS, Table, column_key, read_table

T = TypeVar("T")
_REQUIRED = ("FUNCTIONAL_GROUP_NAME", "HOSTNAME", "ADMIN_IP")
_BEFORE_1_6 = ("MAC", "IP")
_UNREAD = ("PARENT_SERVICE_TAG", "BMC_MAC", "IB_NIC_NAME")  # they show where a separator was lost
_GROUP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_NODE_DATA = re.compile(r"\d\.\d+\.\d+\.\d|x86_64|aarch64")


@dataclass(frozen=True)
class Mapping:
    path: Path
    rows: list[Row]  # in file order
    warnings: list[Finding]


def read_mapping(path: Path) -> Mapping:
    """Stop with all of the file's errors. A bad or repeated MAC is only a warning."""
    rows, findings = scan_mapping(path)
    return Mapping(path, rows, raise_on_errors(capped([*findings, *duplicates(rows), *mac_findings(rows)])))


def scan_mapping(path: Path) -> tuple[list[Row], list[Finding]]:
    """The rows that can be read, and what is wrong with the others. Rows are not compared here."""
    table = read_table(path, [*COLUMNS.values(), *_BEFORE_1_6, *_UNREAD])
    raise_on_errors(_header_findings(table))
    rows: list[Row] = []
    findings: list[Finding] = []
    for line, cells in table.records():
        if row := _row(table, line, cells, findings):
            rows.append(row)
    if not rows and not findings:
        place = Place(None, str(path), table.header_line)
        findings.append(place.finding("No node follows the header.", "Add one row for each node."))
    return rows, [*findings, *_unknown_roles(rows)]


def _header_findings(table: Table) -> Iterator[Finding]:
    def at(column: str | None) -> Place:
        return Place(column, str(table.path), table.header_line, column)

    header = table.header
    fix = f"Give Omnia's pxe_mapping_file.csv, whose header names {', '.join(_REQUIRED)} and ADMIN_MAC."
    if not header:
        yield at(None).finding("No header of a PXE mapping file was found.", fix)
    elif "HOSTNAME" in header and {"ADMIN_IP", "IP"} & set(header) and _REQUIRED[0] not in header:
        message = "This is a pre-2.0 mapping file (Omnia 1.x or 2.0-rc1): it has no FUNCTIONAL_GROUP_NAME."
        fix = f"Add that column, with values such as {CONTROL_PLANE}_x86_64, as Omnia 2.0 needs."
        yield at(_REQUIRED[0]).finding(message, fix)
    else:
        for column in _REQUIRED:
            if column not in header:
                yield at(column).finding(f"It has no {column} column, so it is not a PXE mapping file.", fix)
    for column in COLUMNS.values():
        if header.count(column) > 1:
            yield at(column).finding(f"The column {column} appears twice.", "Keep one of the two.")
    for written, column in table.mistyped_columns([*COLUMNS.values(), *_UNREAD]) if header else ():
        if column not in _REQUIRED and (column not in _UNREAD or len(written) > len(column) + 4):
            message = f"The column {excerpt(written)} is not read, and there is no {column}."
            yield at(column).finding(message, f"Write {column} between separators, or choose another name.")
    for number, line in enumerate(table.lines[: table.header_line - 1], 1):
        if table.is_row(line):
            message = f"This row stands above the header, which is on line {table.header_line}."
            yield Place(None, str(table.path), number).finding(message, "Move the header to the top.")


def _row(table: Table, line: int, cells: list[str], findings: list[Finding]) -> Row | None:
    file, width = str(table.path), len(table.header)
    cell = dict(zip(table.header, cells + [""] * width, strict=False))
    if not cell["ADMIN_IP"][:1].isdigit() and not _is_node(cell, cells, Place(None, file, line), findings):
        return None
    uneven = f" The row has {len(cells)} cells and the header {width}: look for a lost or extra separator."

    def read(column: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(cell[column])
        except ValueError as error:
            reason = f"{error}.{uneven[:-1]}" if len(cells) != width else error
            findings.append(Place(column, file, line, column).invalid(cell[column], reason))
            return None

    name, hostname = read("FUNCTIONAL_GROUP_NAME", _group_name), read("HOSTNAME", values.hostname)
    address = read("ADMIN_IP", values.address)
    if name is None or hostname is None or address is None:
        return None
    if len(cells) != width and _shifted(cell, cells[width:]):
        message = f"An address of this row is not in its own column.{uneven}"
        findings.append(Place(None, file, line).finding(message, "Give each column one cell.", node=hostname))
    elif any(cells[width:]):
        message = f"The row has {len(cells)} cells and the header {width}. The last ones are not read."
        place = Place(None, file, line, width + 1)
        findings.append(place.finding(message, "Remove them.", error=False, node=hostname))
    mac = None
    with suppress(ValueError):  # Omnia's templates hold placeholders; `mac_findings` weighs them.
        mac = values.mac(cell.get("ADMIN_MAC", ""))
    return Row(
        *(hostname, address, mac, parse_group(name).role, name, cell.get("GROUP_NAME", ""), file, line),
        service_tag=cell.get("SERVICE_TAG", ""),
        xname=cell.get("XNAME", ""),
        bmc_address=cell.get("BMC_IP", ""),
        written_mac=cell.get("ADMIN_MAC", ""),
    )


def _shifted(cell: dict[str, str], surplus: list[str]) -> bool:
    """A lost separator or line end has moved an address, or has joined it to its neighbour."""
    bmc = cell.get("BMC_IP", "")
    if ADDRESS.search(bmc) and not ADDRESS.fullmatch(bmc):
        return True
    return bool(ADDRESS.search(cell.get("BMC_MAC", ""))) or (
        sum(map(bool, surplus)) > 1 and any(map(ADDRESS.fullmatch, surplus))
    )


def _is_node(cell: dict[str, str], cells: list[str], place: Place, findings: list[Finding]) -> bool:
    """Not so for a header that joined files repeat, a rule, or a note or total among the rows."""
    filled = [each for each in cells if each]
    if column_key(cell["ADMIN_IP"]) == "ADMINIP" or not "".join(filled).strip("-=: "):
        return False
    if len(filled) > 2 or cell["HOSTNAME"] or any(map(_NODE_DATA.search, filled)):
        return True
    message = f"The line is no node's row, and is skipped: {excerpt(' '.join(filled))!r}."
    findings.append(place.finding(message, "Start a comment with #.", error=False))
    return False


def _group_name(text: str) -> str:
    if not _GROUP_NAME.fullmatch(text):
        raise ValueError(f"a functional group is a name such as {CONTROL_PLANE}_x86_64")
    return text


def _unknown_roles(rows: list[Row]) -> Iterator[Finding]:
    """A mistyped control-plane row would otherwise be left alone without a word."""
    firsts = {row.functional_group: row for row in reversed(rows)}
    unknown = [row for name, row in reversed(firsts.items()) if not parse_group(name).known]
    for row in unknown[:100]:
        close = difflib.get_close_matches(row.role, ROLES, n=1)
        fix = f"Did you mean {close[0]}?" if close else f"Omnia's own are {', '.join(ROLES)} and fg_*."
        message = f"{row.functional_group} names no role of Omnia's, so its nodes are left alone."
        yield row.place("functional_group").finding(message, fix, error=False, found=row.functional_group)
