"""Read a CSV table as spreadsheets and people save it."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress, zip_longest
from pathlib import Path

from ..core.documents.slips import resembles
from ..core.findings import Failure, Finding
from ..core.text import MIB, read_text, refuse_garbled
from .places import Place

MAX_ROWS = 200_000
MAX_BYTES = 64 * MIB
MAX_LINE = 10_000
HEADER_WITHIN = 100  # lines that hold something
_DELIMITERS = ",;\t|"
_FILLED = re.compile(r"[^\s,;|\"]")
_COMMENT = re.compile(r"\s*\"?#")
ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
# How spreadsheets keep a cell as text, and quotes that were typed or pasted.
_WRAPPED = re.compile("=?\"(.*)\"|'(.*?)'?|[\u201c\u2018](.*)[\u201d\u2019]")


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # a known column under its own name, any other as ""
    header_line: int
    delimiter: str
    lines: list[str]

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds something, with the line on which it starts."""
        body = ("" if _COMMENT.match(line) else f"{line}\n" for line in self.lines[self.header_line :])
        reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True)
        start = self.header_line + 1
        try:
            for cells in reader:
                end = self.header_line + reader.line_num
                if '"' in self.lines[start - 1] and self._swallowed(cells, self.lines[start - 1 : end]):
                    raise csv.Error
                if not self.lines[start - 1].isascii():
                    refuse_garbled(" ".join(compress(cells, self.header)), self.path, start)
                if any(tidied := [tidy(cell) for cell in cells]):
                    yield start, tidied
                start = end + 1
        except csv.Error:
            end = min(self.header_line + reader.line_num, len(self.lines) - (not self.lines[-1]))
            lost = f"from line {start} runs on to line {end}" if end > start else "runs on over other cells"
            message = f"A quotation mark {lost}, so what lies between would be lost."
            fix = "Close it in its own cell, or remove it. Write the value in place of a ditto mark."
            raise Failure(Place(None, str(self.path), start).finding(message, fix)) from None

    def is_row(self, line: str) -> bool:
        """Whatever its quotes say, it has an address where the header has one."""
        cells = zip(self.header, line.split(self.delimiter), strict=False)
        found = (name.endswith("IP") and ADDRESS.fullmatch(tidy(cell).strip('"')) for name, cell in cells)
        return any(found) and not _COMMENT.match(line)

    def mistyped_columns(self, columns: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each heading that is not read, with the absent column that it probably stands for."""
        line = self.lines[self.header_line - 1]
        cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        absent = {column_key(name): name for name in columns if name not in self.header}
        for cell in (cell for cell, name in zip(cells, self.header, strict=True) if not name):
            key = column_key(cell)
            for wanted, name in absent.items():
                joined = key.startswith(wanted) and key.removeprefix(wanted) in absent
                # NAME and CNAME are words of their own.
                if joined or (resembles(key, wanted) and not re.fullmatch(".?NAME", key)):
                    yield cell.strip(), name

    def _swallowed(self, cells: list[str], lines: list[str]) -> bool:
        """Only a column that we do not read may hold a note of several lines."""
        short, ends = len(cells) < len(self.header), (self.delimiter, "\n")
        for name, cell in zip_longest(self.header, cells, fillvalue=""):
            if name and "\n" in (cell if self.delimiter in cell else cell.strip()):
                return True
            # A note may hold a separator too, but only between words.
            odd = '"' in cell or cell.startswith(ends) or cell.endswith(ends) or ADDRESS.search(cell)
            if short and self.delimiter in cell and odd:
                return True
            if any(line.count(self.delimiter) >= 3 for line in cell.split("\n")[1:]):
                return True
        return len(lines) > 1 and sum(map(self.is_row, lines)) > 1


def tidy(cell: str) -> str:
    cell = (cell if cell.isascii() else _INVISIBLE.sub("", cell)).strip()
    if cell and not cell[0].isalnum() and (match := _WRAPPED.fullmatch(cell)):
        return match[match.lastindex or 0].strip()
    return cell


def column_key(name: str) -> str:
    return re.sub("[^A-Z0-9]", "", name.upper())


def read_table(path: Path, columns: Collection[str]) -> Table:
    """The header is the line that names most of `columns`, in any case and with any separators."""
    text = read_text(path, limit=MAX_BYTES)
    # A sheet may be saved with all of its 1,048,576 rows, most of them empty.
    if text.count("\n") > 2_000_000:
        raise Failure(_too_long(path))
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines, 1) if _FILLED.search(line)]
    if len(filled) > MAX_ROWS + HEADER_WITHIN:
        raise Failure(_too_long(path))
    if long := next((number for number, line in enumerate(lines, 1) if len(line) > MAX_LINE), None):
        message = f"The line is longer than the limit of {MAX_LINE:,} characters."
        raise Failure(Place(None, str(path), long).finding(message, "Check that it is the right file."))

    known = {column_key(name): name for name in columns}
    stated = re.match(r"\"?sep=(.)", lines[0], re.IGNORECASE)
    best, best_rank = Table(path, [], filled[0] if filled else 1, ",", lines), (False, False, 0)
    for number in filled[:HEADER_WITHIN]:
        line = lines[number - 1]
        for delimiter in (stated[1] if stated and stated[1] not in '" ' else "") + _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [known.get(column_key(cell), "") for cell in cells]
            named = len(set(header) - {""})
            # A comment may list the columns too; it is the header only when no other line is.
            rank = (named > 2, not _COMMENT.match(line), named)
            if named and rank > best_rank:
                best, best_rank = Table(path, header, number, delimiter, lines), rank
    if sum(number > best.header_line for number in filled) > MAX_ROWS:
        raise Failure(_too_long(path))
    return best


def _too_long(path: Path) -> Finding:
    message = f"{path} has more rows than the limit of {MAX_ROWS:,}."
    return Place(None, str(path)).finding(message, "Give a file with only the nodes that are needed.")
