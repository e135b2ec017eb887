"""`omnia` in site.yml: where Omnia's files are, and what Omnia needs of the control plane."""

import re
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ...core.documents import Model
from .. import values
from ..values import Address, OneOrMore, SitePath
from .kinds import applied, local

_PATH = r"/[\w.+@/-]*"
# A share over any of these would hide the system's files, or make the control plane wait for NFS.
_SYSTEM = re.compile(
    r"/(bin|boot|dev|efi|etc|lib.*|proc|root|run|sbin|sys|usr|var|opt/cni)(/.*)?|/(opt|home|tmp)?"
)


def _export(text: str) -> str:
    host, _, path = text.strip().partition(":")
    if not re.fullmatch(_PATH, path, re.ASCII):
        raise ValueError("write an NFS share as HOST:/PATH, with no space")
    return f"{values.server(host)}:{path}"


def _mount_point(text: str) -> str:
    path = PurePosixPath("/", text.strip().lstrip("/"))
    if not re.fullmatch(_PATH, text.strip(), re.ASCII) or ".." in path.parts or _SYSTEM.fullmatch(str(path)):
        raise ValueError("name a whole path outside the system's own folders, as in /opt/omnia/k8s_mount")
    return str(path)


def _options(text: str) -> str:
    if not re.fullmatch(r"\w[\w.=:,-]*", options := re.sub(r"\s*,\s*", ",", text.strip()), re.ASCII):
        raise ValueError("write mount options with commas between them, as in nosuid,rw,hard")
    return options


def _pool(value: object) -> str:
    first, last = values.address_range(value)
    return str(value).strip() if "/" in str(value) else f"{first}-{last}"


def _with_source(value: object) -> object:
    return {"source": value} if isinstance(value, str) else value


class Share(Model):
    source: Annotated[str, AfterValidator(_export)]
    mount_point: Annotated[str, AfterValidator(_mount_point)] = "/opt/omnia/k8s_mount"
    options: Annotated[str, AfterValidator(_options)] = "nosuid,rw,sync,hard"


class OmniaFiles(Model):
    input: Annotated[SitePath | None, local("a folder in which to find the next five")] = None
    mapping: Annotated[SitePath | None, local("`pxe_mapping_file.csv`")] = None
    omnia_config: Annotated[SitePath | None, local("`omnia_config.yml`")] = None
    ha_config: Annotated[SitePath | None, local("`high_availability_config.yml`")] = None
    network_spec: Annotated[SitePath | None, local("`network_spec.yml`")] = None
    storage_config: Annotated[
        SitePath | None, local("`storage_config.yml`; taken from `input` only once the OIM is let in")
    ] = None
    authorized_keys: Annotated[
        OneOrMore[SitePath], applied("files of the OIM's public keys, which log in as root")
    ] = Field(default_factory=list)
    address: Annotated[
        Address | None, applied("the one address from which they do", "from `network_spec.yml`")
    ] = None
    share: Annotated[
        Annotated[Share, BeforeValidator(_with_source)] | None,
        applied(
            "the Kubernetes NFS share: `HOST:/PATH`, or `{source, mount_point, options}`",
            "from `storage_config.yml`",
        ),
    ] = None
    find_share: Annotated[bool, local("whether to take `storage_config.yml` from `input` at all")] = True
    pool: Annotated[
        Annotated[str, BeforeValidator(_pool)] | None,
        applied("MetalLB's addresses: `FIRST-LAST`, or a network", "`pod_external_ip_range`"),
    ] = None
