"""The file that names a Proxmox server and the lab's corner of it, and the API token."""

import os
import re
import ssl
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ...core import documents, secrets
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from ...core.text import read_text
from ...inventory.values import OneOrMore, SitePath

TOKEN_VARIABLE = "OMNIA_PROXMOX_TOKEN"
PORT = 8006
_TOKEN = re.compile(r"(?:PVEAPIToken=)?([!-~]+@[\w.-]+)!([\w.-]+)=([!-~]+)", re.ASCII)


def _url(text: str) -> str:
    """Also takes a bare host, and the address as a browser shows it."""
    parts = urlsplit(text.strip() if "://" in text else f"https://{text.strip()}")
    if parts.scheme != "https" or not re.fullmatch(r"[\w.:-]+", parts.hostname or "") or "@" in parts.netloc:
        raise ValueError("write it as https://HOST:8006, with no user or password")
    if parts.path.rstrip("/") not in ("", "/api2/json"):
        raise ValueError("write it as https://HOST:8006, with no path")
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    return f"https://{host}:{parts.port or PORT}"


# These end up in URL paths and in Proxmox's comma-separated options.
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]


class Server(Model):
    format: Literal[1] = 1
    url: Annotated[str, AfterValidator(_url)]
    ca: SitePath | None = None  # left out: those that the host trusts
    token_file: SitePath | None = None  # left out: TOKEN_VARIABLE
    node: Id
    pool: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*){0,2}$")]
    disk_storage: Id
    file_storage: Id
    bridge: Id
    vlan: Annotated[int, Field(ge=1, le=4094)] | None = None
    addresses: Annotated[OneOrMore[IPv4Address], Field(min_length=1)]
    vip: IPv4Address
    prefix: Annotated[int, Field(ge=8, le=30)] = 24
    gateway: IPv4Address | None = None


@dataclass(frozen=True)
class Token:
    user: str
    name: str
    secret: str = field(repr=False)

    def text(self) -> str:
        return f"{self.user}!{self.name}={self.secret}"


def load(path: Path) -> Server:
    # A token pasted into this file by mistake must not come back in an error.
    for match in re.finditer(r"@[\w.-]+![\w.-]+=([\w-]+)", read_text(path)):
        secrets.register(match[1])
    document = documents.read_yaml(path)
    server = document.parse(Server)
    places: list[tuple[tuple[documents.Key, ...], IPv4Address]] = [(("vip",), server.vip)]
    places += [(("addresses", index), address) for index, address in enumerate(server.addresses)]
    places += [(("gateway",), server.gateway)] if server.gateway else []
    subnet = IPv4Network((server.vip, server.prefix), strict=False)
    findings, seen = [], set()
    for at, address in places:
        if address in seen:
            findings.append(document.finding(at, f"{address} is used twice.", "Give each its own address."))
        elif not subnet.network_address < address < subnet.broadcast_address:
            message = f"{address} is not a host's address in the VIP's subnet, {subnet}."
            findings.append(document.finding(at, message, "Correct it, or `prefix`."))
        seen.add(address)
    if server.ca and not _holds_certificates(server.ca):
        fix = "Copy /etc/pve/pve-root-ca.pem from the server."
        findings.append(document.finding(("ca",), f"{server.ca} is no file of PEM certificates.", fix))
    if server.token_file and not server.token_file.exists():
        # Its value is not shown: it may be the token itself.
        fix = "Put the token in a file of its own, and name that."
        findings.append(document.finding(("token_file",), "token_file names no file.", fix))
    raise_on_errors(findings)
    return server


def _holds_certificates(path: Path) -> bool:
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        return False
    return True


def token(server: Server) -> Token:
    """No message repeats what was read: a malformed token may still hold the secret."""
    path = server.token_file
    text = (read_text(path) if path else os.environ.get(TOKEN_VARIABLE, "")).strip()
    if match := _TOKEN.fullmatch(text):
        return Token(match[1], match[2], secrets.register(match[3]))
    problem = "is not one API token" if text else "holds no API token"
    fix = f"Put USER@REALM!NAME=SECRET in the file that `token_file` names, or else in {TOKEN_VARIABLE}."
    raise Failure(Finding(Stage.INPUT, f"{path or TOKEN_VARIABLE} {problem}.", fix, field="token"))
