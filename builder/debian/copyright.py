"""Read a Debian copyright file as an SPDX expression.

It covers every file of the source package, so it may name more licences than the binary package needs.
"""

import re
from functools import cache
from pathlib import Path

from license_expression import get_license_index

from ...core import documents

_GNU = re.compile(r"(a?gpl|lgpl|gfdl)(-niv)?[-v]?(\d)(?:\.(\d))?(\+)?")
_NAME = re.compile(r"([\w.+/-]+)(?: with (.+) exception)?", re.IGNORECASE | re.ASCII)


def expression(text: str, source: str) -> str:
    """A licence that SPDX does not list becomes a LicenseRef of the source package."""
    stated = []
    for paragraph in re.split(r"\n[ \t]*\n", text):
        paths = re.search(r"^Files:(.*(?:\n[ \t].*)*)", paragraph, re.MULTILINE | re.IGNORECASE)
        licence = re.search(r"^License:(.*)", paragraph, re.MULTILINE | re.IGNORECASE)
        if paths and licence and not all(path.startswith("debian/") for path in paths[1].split()):
            stated += _conjuncts(" ".join(licence[1].split()), source)
    return all_of(set(stated)) or reference(source, "copyright")


def all_of(terms: set[str]) -> str:
    return " AND ".join(f"({term})" if " OR " in term and len(terms) > 1 else term for term in sorted(terms))


def _conjuncts(line: str, source: str) -> list[str]:
    """In Debian's format `and` binds closer than `or`, unless a comma stands before it."""
    found = []
    for part in re.split(r", and ", line, flags=re.IGNORECASE):
        choices = [
            [_NAME.fullmatch(name) for name in re.split(r" and ", choice, flags=re.IGNORECASE)]
            for choice in re.split(r",? or ", part, flags=re.IGNORECASE)
        ]
        if not all(all(choice) for choice in choices):  # a licence's text, where its name belongs
            return [reference(source, "copyright")]
        named = [sorted({_identifier(m[1], m[2], source) for m in choice if m}) for choice in choices]
        either = sorted({f"({' AND '.join(names)})" if len(names) > 1 else names[0] for names in named})
        found += named[0] if len(named) == 1 else [" OR ".join(either)]
    return found


def _identifier(name: str, exception: str | None, source: str) -> str:
    licences, exceptions = _known()
    key = name.lower()
    if gnu := _GNU.fullmatch(key):
        family, no_invariants, major, minor, later = gnu.groups()
        variant = "-no-invariants" if no_invariants else ""
        key = f"{family}-{major}.{minor or 0}{variant}-{'or-later' if later else 'only'}"
    if key not in licences:
        return reference(source, name)
    # An exception only grants more, so one that SPDX does not list can be left out.
    spelled = (exception or "").lower().replace(" ", "-")
    listed = exceptions.get(spelled) or exceptions.get(f"{spelled}-exception")
    return f"{licences[key]} WITH {listed}" if listed else licences[key]


def reference(source: str, name: str) -> str:
    return "LicenseRef-" + re.sub(r"[^A-Za-z0-9.]+", "-", f"{source}-{name}".replace("+", "-plus")).strip("-")


@cache
def _known() -> tuple[dict[str, str], dict[str, str]]:
    """SPDX's licences and exceptions, by their names in lower case."""
    licences = dict(documents.read_yaml(Path(__file__).with_name("licence_names.yml")).data)
    exceptions: dict[str, str] = {}
    for entry in get_license_index():
        name = entry.get("spdx_license_key")
        if name and not name.startswith("LicenseRef-") and not entry.get("is_deprecated"):
            (exceptions if entry["is_exception"] else licences)[name.lower()] = name
    return licences, exceptions


def is_spdx(name: str) -> bool:
    return _known()[0].get(name.lower()) == name
