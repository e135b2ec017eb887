"""`images` and `workers` in site.yml."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...core.documents import Model
from ...core.images.image_names import HOST, PART
from ..values import MAY_HOLD_LOGIN, Line, OneOrMore, SitePath, Words
from .kinds import applied, local


def _fits(pattern: str, text: str) -> bool:
    match = re.fullmatch(pattern, text) if len(text) <= 200 else None
    return match is not None and 0 < int(match["port"] or 443) < 65536


def _repository(text: str) -> str:
    name = text.strip().lower().removeprefix("https://").rstrip("/")
    host = name.partition("/")[0]
    # A runtime takes a first part with no dot or port for a Docker Hub account.
    if not _fits(f"{HOST}(?:/{PART})*", name) or not re.search("[.:]", host):
        raise ValueError("write HOST[:PORT][/PATH] with no tag, as in oim.example:2225/omnia-guest")
    if host == "registry.k8s.io":
        raise ValueError("the bundled images must not pass for upstream's; name a path in your own registry")
    return name


def _mirror(text: str) -> str:
    url = text.strip().lower().rstrip("/").removesuffix("/v2")
    url = url if "://" in url else f"https://{url}"
    if not _fits(f"https?://{HOST}", url):
        raise ValueError("write [https://]HOST[:PORT] with no path or password, as in oim.example:2225")
    return url


def _version(value: object) -> str:
    # Unquoted, 1.30 arrives as the number 1.3.
    text = f"{value:.2f}" if isinstance(value, float) and round(value, 2) == value else str(value)
    if not (match := re.fullmatch(r"v?(1\.\d{1,3}(?:\.\d{1,3})?)(?:[-+][\w.+-]+)?", text.strip().lower())):
        raise ValueError("write a Kubernetes version, as in 1.34 or 1.34.1")
    return match[1]


def _registry(text: str) -> str:
    if not _fits(HOST, name := text.lower()):
        raise ValueError("write a registry as images name it, as in docker.io or registry.example:5000")
    return name


def _with_url(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


class Mirror(Model):
    url: Annotated[str, AfterValidator(_mirror), MAY_HOLD_LOGIN]
    registries: Words[Annotated[str, AfterValidator(_registry)]] = Field(default_factory=list)  # none: all
    ca: SitePath | None = None
    username: Line | None = None
    password_file: SitePath | None = None  # so that site.yml can be shared

    @model_validator(mode="after")
    def _has_a_whole_login(self) -> Self:
        if bool(self.username) != bool(self.password_file):
            raise ValueError("a login takes both `username` and `password_file`")
        return self


class Images(Model):
    repository: Annotated[
        Annotated[str, AfterValidator(_repository)] | None,
        applied("`HOST[:PORT][/PATH]` from which workers pull our kube-proxy"),
    ] = None
    mirror: Annotated[
        Annotated[str, AfterValidator(_mirror), MAY_HOLD_LOGIN] | None,
        applied("`[https://]HOST[:PORT]` to ask in place of every other registry; `http://` turns TLS off"),
    ] = None
    ca: Annotated[SitePath | None, applied("the CA of those two, as PEM or DER")] = None
    mirrors: Annotated[
        OneOrMore[Annotated[Mirror, BeforeValidator(_with_url)]],
        applied("mirrors to ask first, in order, each `{url, registries, ca, username, password_file}`"),
    ] = Field(default_factory=list)


class Workers(Model):
    version: Annotated[
        Annotated[str, BeforeValidator(_version)] | None,
        local("the workers' Kubernetes version, which is checked against the control plane's"),
    ] = None
