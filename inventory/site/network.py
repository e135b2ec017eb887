"""`network` and `proxy` in site.yml."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...core.documents import Model
from ...core.secrets import WebUrl
from .. import values
from ..values import Address, Cidr, Hostname, Mac, OneOrMore, Prefix, Words
from .kinds import applied, seed_only

USUAL_MTU = 1500
Mtu = Annotated[int, Field(ge=1280, le=9216)]
Vlan = Annotated[int, Field(ge=1, le=4094)]


def _destination(value: object) -> IPv4Network:
    text = str(value).strip()
    if text in ("default", "0.0.0.0/0"):
        raise ValueError("the default route is network.gateway")
    return values.network(text if "/" in text else f"{values.address(text)}/32")


def _nic_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,14}", text):
        raise ValueError("name a NIC with up to 15 small letters, digits, - and _")
    return text


def _unproxied(text: str) -> str:
    if "/" in text:
        return str(values.network(text))
    return (
        "." * text.startswith((".", "*.")) + values.server(text.removeprefix("*").removeprefix(".")).lower()
    )


def _proxy(url: WebUrl) -> WebUrl:
    if url.path.strip("/") or "?" in url:
        raise ValueError("write it as http://HOST:PORT, with no path; in a password, write / as %2F")
    return url


class Route(Model):
    to: Annotated[Cidr, BeforeValidator(_destination)]
    via: Address


class Bond(Model):
    mode: Literal["active-backup", "802.3ad", "balance-xor", "balance-alb"] = "active-backup"
    macs: dict[Hostname, Annotated[Words[Mac], Field(min_length=1)]]  # each node's NICs besides its `mac`


class NicPort(Model):
    mac: Mac | None = None  # left out: a VLAN on the admin NIC
    address: Address | None = None  # left out: DHCP


class Nic(Model):
    prefix: Prefix = 24
    mtu: Mtu | None = None
    vlan: Vlan | None = None
    nodes: Annotated[dict[Hostname, NicPort], Field(min_length=1)]

    @model_validator(mode="after")
    def _has_a_link(self) -> Self:
        if not self.vlan and (bare := [name for name, port in self.nodes.items() if not port.mac]):
            raise ValueError(f"give {bare[0]} a `mac`, or set `vlan` for a VLAN on the admin NIC")
        return self


class Network(Model):
    prefix: Annotated[Prefix, applied("a length from 8 to 30, or a netmask; with `dhcp`, the server's")] = 24
    dhcp: Annotated[bool, applied("DHCP must give each node its listed address")] = False
    gateway: Annotated[Address | None, applied("the default route")] = None
    dns: Annotated[Words[Address], applied("name servers, for the nodes and the cluster's DNS")] = Field(
        default_factory=list
    )
    ntp: Annotated[
        Words[Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]{1,253}$"), AfterValidator(values.server)]],
        applied("time servers"),
    ] = Field(default_factory=list)
    search: Annotated[Words[values.Domain], Field(max_length=6), applied("search domains")] = Field(
        default_factory=list
    )
    mtu: Annotated[Mtu | None, applied("of the admin NIC, from 1280 to 9216", f"{USUAL_MTU}")] = None
    routes: Annotated[OneOrMore[Route], applied("static routes, each `{to, via}`")] = Field(
        default_factory=list
    )
    nics: Annotated[
        dict[Annotated[str, AfterValidator(_nic_name)], Nic],
        applied("further NICs by name, each `{prefix, mtu, vlan, nodes: {HOSTNAME: {mac, address}}}`"),
    ] = Field(default_factory=dict)
    vlan: Annotated[Vlan | None, seed_only("the admin network's tag, if the guest itself must set it")] = None
    bond: Annotated[
        Bond | None, seed_only("`{mode, macs: {HOSTNAME: [MAC]}}`: the NICs to bond with each admin NIC")
    ] = None


class Proxy(Model):
    url: Annotated[WebUrl, AfterValidator(_proxy), values.MAY_HOLD_LOGIN]
    no_proxy: Words[Annotated[str, AfterValidator(_unproxied)]] = Field(default_factory=list)
