"""Read site.yml, with the command line's flags laid over it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core import documents
from ..core.findings import Finding
from .site import Site


@dataclass(frozen=True)
class Loaded:
    site: Site
    warnings: list[Finding]


def load_site(path: Path, overrides: Mapping[str, object] | None = None) -> Loaded:
    """`overrides` maps dotted keys, such as `ssh.user`, to values."""
    document = documents.read_yaml(path)
    if isinstance(document.data, dict):
        for key, value in (overrides or {}).items():
            section, _, name = key.rpartition(".")
            (document.data.setdefault(section, {}) if section else document.data)[name] = value
    return Loaded(document.parse(Site), [])
