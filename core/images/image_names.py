"""Image names in the OCI distribution grammar, read as container runtimes read them. Pure."""

import re
from dataclasses import dataclass

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
HOST = rf"{_LABEL}(?:\.{_LABEL})*(?::(?P<port>[0-9]+))?"
PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
# A first part with no dot or port is a Docker Hub account, unless it is localhost.
_NAME = re.compile(
    rf"(?P<repository>(?:(?=localhost/|[^/]*[.:])(?P<host>{HOST})/)?(?P<path>{PART}(?:/{PART})*))"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


def as_written(text: str) -> re.Match[str] | None:
    """The repository, host, path, tag and digest, with no default filled in."""
    return _NAME.fullmatch(text) if len(text) <= 500 else None


@dataclass(frozen=True)
class Reference:
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        if not (match := as_written(text)):
            raise ValueError(f"{text[:200]!r} is not an image name")
        host = "docker.io" if match["host"] in (None, "index.docker.io") else match["host"]
        path = (
            f"library/{match['path']}" if host == "docker.io" and "/" not in match["path"] else match["path"]
        )
        return cls(host, path, match["tag"] or (None if match["digest"] else "latest"), match["digest"])

    def __str__(self) -> str:
        """The name that a runtime looks for: a digest hides the tag."""
        return f"{self.host}/{self.path}{f'@{self.digest}' if self.digest else f':{self.tag}'}"
