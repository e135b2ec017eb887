"""What a release engineer can choose about a build."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_KUBERNETES = "1.34.3"
DEFAULT_CACHE_LIMIT = 20 * 1000**3


@dataclass(frozen=True)
class BuildSettings:
    version: str = "0.0.0"  # names the files, and does not enter the disk
    kubernetes: str | None = None  # DEFAULT_KUBERNETES when left out
    elements: tuple[Path, ...] = ()  # a site's own
    lock: Path | None = None  # build exactly this, and resolve nothing
    offline: bool = False
    mirror: str | None = None  # the host's when left out
    security_mirror: str | None = None
    stage_cache: Path | None = None  # in the cache folder when left out
    cache_limit: int = DEFAULT_CACHE_LIMIT
