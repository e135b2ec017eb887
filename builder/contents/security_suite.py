"""Compare the disk's packages with Debian's security suite. This needs no advisory database."""

import re
from datetime import datetime
from email.utils import parsedate_to_datetime

from ...evidence.components import Component
from ...evidence.vulnerabilities import Outdated, SecuritySuite
from . import dpkg
from .identify import DEBIAN


def compare(components: list[Component], release: str, index: str, now: datetime) -> SecuritySuite:
    """By source package, because a kernel's binary packages get new names with each update."""
    lookups = (each.lookup for each in components if each.kind == "deb" and each.lookup)
    ours = {(each.name, each.version) for each in lookups if each.ecosystem == DEBIAN}
    offered: dict[str, set[str]] = {}
    for name, version in map(dpkg.source_of, dpkg.paragraphs(index)):
        offered.setdefault(name, set()).add(version)
    outdated = []
    for name, version in sorted(ours):
        newest = version
        for other in offered.get(name, ()):
            newest = other if dpkg.is_older(newest, other) else newest
        if newest != version:
            outdated.append(Outdated(source=name, version=version, security_version=newest))
    (issued,) = re.findall(r"^Date: (.*)$", release, re.MULTILINE)  # apt has refused one without it
    return SecuritySuite(
        checked=now,
        issued=parsedate_to_datetime(issued),
        compared=len({name for name, _ in ours} & set(offered)),
        outdated=outdated,
    )
