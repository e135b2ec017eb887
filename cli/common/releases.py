"""How a verified release is shown."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ...evidence.release import grade
from ...evidence.release.verify import Verified
from ...evidence.statements.record import Record
from .result import Result, Table


def describe(release: Verified) -> Result:
    records, table = summarise(release.records)
    vulnerabilities, sentence = scanned(release)
    data = {
        "candidate" if release.candidate else "release": str(release.folder),
        "version": release.version,
        "build_id": release.build_id,
        "disk_sha256": release.disk_sha256,
        "disks": release.checked_disks,
        "grade": release.grade,
        "missing": release.missing,
        "records": records,
        "attempts": [each.model_dump(mode="json") for each in release.history.attempts],
        "vulnerabilities": vulnerabilities,
    }
    name = f"the candidate {release.version}" if release.candidate else release.folder.name
    show: list[str | Table] = [
        f"Verified {name}: {release.grade} grade, profile {release.profile.label}.",
        table,
        sentence,
    ]
    if release.missing:
        show += ["Production grade also needs:", *(f"  - {need}" for need in release.missing)]
    return Result(data, grade.warnings(release, datetime.now(UTC)), show)


def summarise(records: Sequence[Record]) -> tuple[list[dict[str, Any]], Table]:
    keys = ["platform", "group", "verdict", "suite", "accelerator"]
    rows = [[getattr(record, key) for key in keys] for record in records]
    return [dict(zip(keys, row, strict=True)) for row in rows], Table(keys, rows)


def scanned(release: Verified) -> tuple[dict[str, Any], str]:
    """The scan in numbers, each CVE counted once, and in a sentence."""
    scan = release.scan
    if not scan or scan.findings is None:
        return {"status": "not scanned", "found": None, "blocking": None}, "Vulnerabilities: not scanned."
    found, blocking = (
        len({each.id for each in part}) for part in (scan.findings, scan.blocking(release.judged_at))
    )
    sentence = f"Vulnerabilities on {scan.time.date()}: {found:,} found, {blocking:,} blocking."
    return {"status": scan.status, "found": found, "blocking": blocking}, sentence
