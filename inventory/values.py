"""The kinds of value in users' files, each read in the spellings that people use."""

import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

T = TypeVar("T")


def mac(text: str) -> str:
    digits = re.sub(r"[:.\s-]", "", text).lower()
    if not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise ValueError("a MAC address has twelve hex digits, as in 52:54:00:12:34:56")
    return ":".join(re.findall("..", digits))


def hostname(text: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("a hostname is one DNS label: up to 63 letters, digits and inner hyphens")
    return name


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).absolute()


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Mac = Annotated[str, AfterValidator(mac)]
Hostname = Annotated[str, AfterValidator(hostname)]
SitePath = Annotated[Path, AfterValidator(_beside_file)]  # relative to the file that names it
OneOrMore = Annotated[list[T], BeforeValidator(_listed)]
