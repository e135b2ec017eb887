"""How a verified release is shown."""

from ...evidence.verify import Verified
from .app import Result, Table


def describe(release: Verified) -> Result:
    keys = ["platform", "group", "verdict", "suite", "accelerator"]
    records = [{key: getattr(record, key) for key in keys} for record in release.records]
    data = {
        "release": str(release.folder),
        "version": release.version,
        "build_id": release.build_id,
        "disk_sha256": release.disk_sha256,
        "grade": release.grade,
        "missing": release.missing,
        "records": records,
    }
    show: list[str | Table] = [
        f"Verified {release.folder.name}: {release.grade} grade, profile {release.profile.label}.",
        Table(keys, [list(record.values()) for record in records]),
    ]
    if release.missing:
        show += ["Production grade also needs:", *(f"  - {need}" for need in release.missing)]
    return Result(data, show=show)
