"""Image names, read as container runtimes read them. Pure."""

import re
from dataclasses import dataclass

from ...profiles.guest import GuestManifest

_REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*:\d+|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+)/)?"
    r"(?P<path>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
# Every other bundled image may be needed on a worker.
CONTROL_PLANE_ONLY = (
    "coredns",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "probe",
)


@dataclass(frozen=True)
class Reference:
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        if len(text) > 500 or not (match := _REFERENCE.fullmatch(text)):
            raise ValueError(f"{text[:200]!r} is not an image name")
        host = "docker.io" if match["host"] in (None, "index.docker.io") else match["host"]
        path = (
            f"library/{match['path']}" if host == "docker.io" and "/" not in match["path"] else match["path"]
        )
        return cls(host, path, match["tag"] or (None if match["digest"] else "latest"), match["digest"])

    def __str__(self) -> str:
        """The name that a runtime looks for: a digest hides the tag."""
        return f"{self.host}/{self.path}{f'@{self.digest}' if self.digest else f':{self.tag}'}"


def for_workers(manifest: GuestManifest, key: str, repository: str | None) -> str:
    """The name under which workers pull a bundled image. One that the build added keeps its own."""
    name, prefix = manifest.images[key], f"{manifest.image_repository}/"
    if repository and key not in CONTROL_PLANE_ONLY and name.startswith(prefix):
        return f"{repository}/{name.removeprefix(prefix)}"
    return name
