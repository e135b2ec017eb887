"""Advisories of our own making, in OSV's format."""

import json
import zipfile
from datetime import UTC, datetime, timedelta

from omnia_guest.builder.contents import advisories
from omnia_guest.evidence.statements.vulnerabilities import FLOORS

CRITICAL = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"  # 9.8
LOW = "CVSS:3.1/AV:L/AC:H/PR:H/UI:R/S:U/C:L/I:N/A:N"  # 1.8


def advisory(id, package, fixed=None, *, ecosystem="Debian:13", cvss=None, age=1, **more):
    events = [{"introduced": "0"}, *([{"fixed": fixed}] if fixed else [])]
    ranges = [{"type": "SEMVER" if ecosystem == "Go" else "ECOSYSTEM", "events": events}]
    return {
        "id": id,
        "modified": (datetime.now(UTC) - timedelta(days=age)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "affected": [{"package": {"ecosystem": ecosystem, "name": package}, "ranges": ranges}],
        **({"severity": [{"type": "CVSS_V3", "score": cvss}]} if cvss else {}),
        **more,
    }


def write_zip(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for record in records:
            archive.writestr(f"{record['id']}.json", json.dumps(record))
    return path


def feed(folder, *records):
    """A database's folder."""
    for name in advisories.ARCHIVES:
        if own := [each for each in records if each["affected"][0]["package"]["ecosystem"].startswith(name)]:
            write_zip(advisories.archive(folder / "advisories", name), own)
    return folder / "advisories"


def whole_feed(folder, *records):
    """Padded to the size that production grade needs."""
    padding = (
        advisory(f"PAD-{ecosystem[0]}-{number}", "absent", ecosystem=ecosystem)
        for ecosystem, floor in FLOORS.items()
        for number in range(floor)
    )
    return feed(folder, *records, *padding)
