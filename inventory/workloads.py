"""What a site says about the things that run on its cluster: images, workers and add-ons."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ..core.documents import Model
from ..core.image_names import HOST, PART
from .values import OneOrMore, SitePath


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


class Images(Model):
    repository: Annotated[str, AfterValidator(_repository)] | None = None  # where workers pull ours from
    mirror: Annotated[str, AfterValidator(_mirror)] | None = None  # asked in place of every other registry
    ca: SitePath | None = None  # of both


class Workers(Model):
    version: Annotated[str, BeforeValidator(_version)] | None = None  # of their kubelet and kubeadm


class Addons(Model):
    """Manifest files, applied in this order."""

    network: OneOrMore[SitePath] = Field(default_factory=list)  # for `cni: external`
    manifests: OneOrMore[SitePath] = Field(default_factory=list)
