"""Facts about the build host: whether it can build, and what of its own must stay out of the disk."""

import errno
import os
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...core import network, paths
from ...core.findings import Failure, Finding, Stage
from ...core.process import namespaces
from ...core.secrets import Url
from .. import debian
from ..rootfs import elements
from ..sources.settings import BuildSettings

_LOCAL_AUTHORITIES = Path("/usr/local/share/ca-certificates")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END")


@dataclass(frozen=True)
class Traces:
    mirrors: tuple[str, ...]  # host names
    certificates: tuple[str, ...]  # base64 with no line breaks


def require_ability() -> None:
    if platform.machine() != "x86_64":
        message = f"The guest is built on x86_64, and this host is {platform.machine()}."
        raise Failure(Finding(Stage.ARTIFACT, message, "Build on an x86_64 host."))
    namespaces.require(other_users=True)


@contextmanager
def explaining_a_full_disk(out: Path | None) -> Iterator[None]:
    """Each program says it in its own way, deep in its output."""
    try:
        yield
    except (Failure, OSError) as error:
        if not any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        needs = f"4 GB in {paths.cache_dir()}" + (f" and 1 GB in {out.absolute().parent}" if out else "")
        kept = "Finished stages and downloads are kept."
        message = f"A disk is full: on the host {platform.node()}, a build needs about {needs}. {kept}"
        fix = "Free some space, perhaps with `omnia-release cache prune`, or move OMNIA_GUEST_CACHE."
        raise Failure(Finding(Stage.PROVIDER, message, fix, field="disk space")) from error


def traces(settings: BuildSettings, site: Iterable[elements.Source]) -> Traces:
    """What a site's element brings is there on purpose, even if the host has it too."""
    meant = [data for source in site for data, _ in source.files.values()]
    proxies = network.proxies().values()
    urls = [settings.mirror, settings.security_mirror, *debian.host_mirrors().values(), *proxies]
    names = {name for url in urls if url and (name := Url(url).host)}
    local = [path.read_bytes() for path in _LOCAL_AUTHORITIES.rglob("*") if path.is_file()]
    return Traces(
        mirrors=tuple(sorted(name for name in names if not any(name.encode() in data for data in meant))),
        certificates=tuple(sorted(_certificates(local) - _certificates(meant))),
    )


def _certificates(contents: Iterable[bytes]) -> set[str]:
    bodies = (body for data in contents for body in _CERTIFICATE.findall(data))
    return {b"".join(body.split()).decode(errors="replace") for body in bodies}
