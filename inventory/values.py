"""The kinds of value in users' files, each read in the spellings that people use."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, ValidationInfo

from ..core.secrets import register

T = TypeVar("T")
MAC_FORM = "a MAC address has twelve hex digits, as in 52:54:00:12:34:56"
_MAC_OCTETS = re.compile(r"[0-9a-f]{1,2}(?:[:. -][0-9a-f]{1,2}){5}")
_MAC_GROUPS = re.compile(r"(?:[0-9a-f]{4}[:. -]){2}[0-9a-f]{4}|[0-9a-f]{6}[:-]?[0-9a-f]{6}")
_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_NO_NAME = re.compile(r"true|false|yes|no|on|off|none|null|0x[0-9a-f]+|[0-9.]+e-?[0-9]+", re.IGNORECASE)


def mac(text: str) -> str:
    """With colons, hyphens, dots, spaces or nothing between the digits, or without leading zeros."""
    text = text.strip().lower().removeprefix("0x")
    if _MAC_OCTETS.fullmatch(text):
        return ":".join(octet.zfill(2) for octet in re.split("[:. -]", text))
    if _MAC_GROUPS.fullmatch(text):
        return ":".join(re.findall("[0-9a-f]{2}", text))
    raise ValueError(MAC_FORM)


def hostname(text: str) -> str:
    name = text.strip().lower()
    if not text.strip().isascii() or not _LABEL.fullmatch(name):
        raise ValueError("a hostname is one DNS label: up to 63 letters, digits and inner hyphens")
    return name


def address(value: object) -> IPv4Address:
    # Through text, because the library would take the number 5 for 0.0.0.5.
    text = str(value).strip()
    try:
        found = IPv4Address(text)
    except ValueError:
        raise ValueError(f"an address is IPv4, as in 192.0.2.11{_address_hint(text)}") from None
    if not 0 < found.packed[0] < 224:
        raise ValueError("an address must be one that a host can have, not zero, multicast or a netmask")
    return found


def _address_hint(text: str) -> str:
    if "/" in text:
        return ", with no prefix length"
    return ", with no leading zeros, which some programs read as octal" if re.search(r"\b0\d", text) else ""


def server(text: str) -> str:
    """An IP address or a DNS name; not a number, a date or a word for "none"."""
    with suppress(ValueError):
        ip_address(text)
        return text
    labels = text.lower().removesuffix(".").split(".")
    named = len(text) <= 253 and all(map(_LABEL.fullmatch, labels)) and re.search("[a-z]", labels[-1])
    if not named or not text.isascii() or _NO_NAME.fullmatch(text):
        raise ValueError("a server is an IP address or a DNS name, with no port; for none, leave it out")
    return text


def domain(text: str) -> str:
    labels = text.strip().lower().removesuffix(".").split(".")
    if len(text) > 253 or not (text.isascii() and all(map(_LABEL.fullmatch, labels))) or labels[-1].isdigit():
        raise ValueError("a DNS name has letters, digits, hyphens and dots, and no port or path")
    return ".".join(labels)


def _line(text: str) -> str:
    if not (text and text.isprintable()) or len(text) > 4096:
        raise ValueError("write one line of text, of up to 4,096 characters")
    return text


def _guarded(value: object) -> object:
    """A value that is refused is quoted, and this one may hold a password."""
    return register(value) if isinstance(value, str) and "@" in value else value


def _scalar(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("write one value; put several in quotes, with commas between them")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text and _line(text)


def network(value: object) -> IPv4Network:
    text = str(value).strip()
    try:
        found = IPv4Network(text if "/" in text else "", strict=False)
    except ValueError:
        raise ValueError("a network is IPv4 with a prefix length, as in 10.233.0.0/18") from None
    if found.network_address != IPv4Address(text.partition("/")[0]):
        raise ValueError(f"a network starts at its first address, here {found}")
    return found


def address_range(value: object) -> tuple[IPv4Address, IPv4Address]:
    """`first-last`, or a network."""
    text = str(value).strip()
    try:
        if "/" in text:
            block = IPv4Network(text, strict=False)
            return block[0], block[-1]
        first, last = sorted(map(address, re.split("[-\u2013]", text)))
    except ValueError:
        raise ValueError("a range is written 192.0.2.100-192.0.2.150, or 192.0.2.128/25") from None
    return first, last


def prefix(value: object) -> int:
    """24, /24 or 255.255.255.0."""
    try:
        length = IPv4Network(f"0.0.0.0/{str(value).strip().removeprefix('/')}").prefixlen
    except ValueError:
        length = 0
    if not 8 <= length <= 30:
        raise ValueError("a prefix length is from 8 to 30, or a netmask such as 255.255.255.0")
    return length


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text := text.strip().lower().removeprefix("sha256:")):
        raise ValueError("a SHA-256 has 64 hexadecimal digits, as sha256sum prints it")
    return text


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        whole = (folder / path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"there is no home folder for {path.parts[0]}") from None
    parts = str(path).replace(",", " ").split()
    with suppress(OSError, RuntimeError):  # whoever opens it says what is wrong
        if parts[1:] and not whole.exists() and all((folder / Path(p).expanduser()).exists() for p in parts):
            raise ValueError(f"this reads as one path, but names {len(parts)}; write several as [a, b]")
    return whole


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def also(short: dict[str, Any] | None = None) -> GetPydanticSchema:
    """Let the published schema take a short form too: by default, one item for a list."""

    def widened(core: Any, handler: Any) -> dict[str, Any]:
        whole = handler(core)
        return {"anyOf": [whole, short or whole["items"]]}

    return GetPydanticSchema(get_pydantic_json_schema=widened)


def _split(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    # What is not text is left for the item's own type to refuse.
    return [
        part
        for item in items
        for part in (str(item).replace(",", " ").split() if isinstance(item, str | IPv4Address) else [item])
    ]


MAY_HOLD_LOGIN = BeforeValidator(_guarded)
Mac = Annotated[str, AfterValidator(mac)]
Digest = Annotated[str, AfterValidator(_digest)]
Hostname = Annotated[str, AfterValidator(hostname)]
Domain = Annotated[str, AfterValidator(domain)]
Line = Annotated[str, AfterValidator(_line)]
Scalar = Annotated[str | bool, BeforeValidator(_scalar)]  # always text once it is read
Address = Annotated[IPv4Address, BeforeValidator(address)]
Cidr = Annotated[IPv4Network, BeforeValidator(network)]
Prefix = Annotated[int, BeforeValidator(prefix)]
SitePath = Annotated[Path, AfterValidator(_beside_file)]  # relative to the file that names it
OneOrMore = Annotated[list[T], BeforeValidator(_listed), also()]
# A list, or one text with commas or spaces.
Words = Annotated[list[T], BeforeValidator(_split), also({"type": "string"})]
