"""Read a text file as people really save it."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .findings import Failure, Finding, Stage

MIB = 1024 * 1024
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_ASCII_PAIR = re.compile("[\x01-\x7f]{2}")
# UTF-8's sequences for letters and signs, as Windows-1252 shows them.
_TAIL = f"[{bytes(range(0x80, 0xC0)).decode('cp1252', 'ignore')}]"
_GARBLED = re.compile(f"[\xc2-\xc5\xce-\xd1]{_TAIL}|[\xe2-\xef](?!\xa0\xbb){_TAIL}{{2}}|\xf0{_TAIL}{{3}}")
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
    from charset_normalizer import from_bytes  # here, so that --help does not wait for it

    data = read_bytes(path, limit=limit, stage=stage)
    # Its scores are for prose, which settings are not: so no threshold, and what is valid UTF-8 is UTF-8.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    ranked = sorted(matches, key=lambda match: match.encoding != "utf_8")
    return _tidied(path, (str(each) for match in ranked for each in (match, *match.submatch)), stage)


def read_unicode(path: Path, *, limit: int = MIB, stage: Stage = Stage.INPUT) -> str:
    """For other programs' files, by the rule of YAML and JSON: UTF-8, or UTF-16 or 32 if it starts so."""
    data = read_bytes(path, limit=limit, stage=stage)
    try:
        return _tidied(path, [data.decode(json.detect_encoding(data))], stage)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"The line is not valid {error.encoding.upper()}."
        fix = "Type its special characters again, and save the file as UTF-8."
        raise Failure(Finding(stage, message, fix, file=str(path), line=line)) from None


def refuse_garbled(value: str, path: Path, line: int, stage: Stage = Stage.INPUT) -> None:
    """One Windows-1252 byte anywhere in a UTF-8 file spoils all its other special characters."""
    if _GARBLED.search(value):
        message = "A value's special characters are garbled: the file mixes UTF-8 with another encoding."
        fix = "Open it as UTF-8, type again what looks wrong, in comments too, and save it as UTF-8."
        raise Failure(Finding(stage, message, fix, file=str(path), line=line))


def printable(text: str) -> str:
    """Show control characters instead of letting a terminal obey them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _tidied(path: Path, readings: Iterable[str], stage: Stage) -> str:
    for reading in readings:
        # A mixed file keeps its UTF-8 mark as three letters. Control-Z is the end-of-file mark of DOS tools.
        text = reading.lstrip("\ufeff").removeprefix("\xef\xbb\xbf").rstrip("\x1a")
        # Each of our formats needs ASCII; bytes that only happen to pair up as UTF-16 give none.
        if "\0" not in text and (text.isascii() or _ASCII_PAIR.search(text)):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    fix = "Save it as plain text in UTF-8; from a spreadsheet, save as CSV."
    raise Failure(Finding(stage, f"{path} is not a text file, or is cut short.", fix, file=str(path)))


def map_leaves(value: object, change: Callable[[object], object]) -> object:
    """A JSON-like value with each leaf changed."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, change) for item in value]
    return change(value)
