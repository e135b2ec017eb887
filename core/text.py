"""Read a text file as people really save it."""

import codecs
import re
from pathlib import Path

from .findings import Failure, Finding, Stage

MIB = 1024 * 1024
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def read_bytes(path: Path, *, limit: int, stage: Stage = Stage.INPUT) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        fix = "Check the path and its permissions."
        raise Failure(Finding(stage, message, fix, file=str(path))) from error
    if len(data) > limit:
        message = f"{path} is larger than the limit of {limit / MIB:g} MiB."
        raise Failure(Finding(stage, message, "Check that it is the right file.", file=str(path)))
    return data


def read_text(path: Path, *, limit: int = MIB, stage: Stage = Stage.INPUT) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte order mark. Lines end in LF."""
    text = _decode(read_bytes(path, limit=limit, stage=stage))
    if text is None or "\0" in text:
        fix = "Save it as plain text in UTF-8; from a spreadsheet, save as CSV."
        raise Failure(Finding(stage, f"{path} is not a text file, or is cut short.", fix, file=str(path)))
    # Control-Z is the end-of-file mark of DOS tools.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Show control characters instead of letting a terminal obey them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _decode(data: bytes) -> str | None:
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.removeprefix(codecs.BOM_UTF8).decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
