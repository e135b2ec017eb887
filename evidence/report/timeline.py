"""The stages that made a release, from the times in its signed statements."""

from dataclasses import dataclass
from datetime import datetime

from ..verified import Verified


@dataclass(frozen=True)
class Span:
    name: str
    start: datetime
    seconds: float
    parts: list[tuple[str, float]]  # names and seconds; they may have run side by side


def spans(release: Verified) -> list[Span]:
    build = release.provenance
    steps = [(each["name"], each["seconds"]) for each in build.stages]
    found = [
        Span("Build and inspect", build.started, (build.finished - build.started).total_seconds(), steps)
    ]
    if release.scan and release.scan.time.replace(microsecond=0) > build.finished:
        found.append(Span("Scan again", release.scan.time, 0, []))
    for record in release.records:
        if record.scenarios:
            scenarios = [(each.name, each.seconds) for each in record.scenarios]
            found.append(Span(f"Qualify on {record.platform}", record.started, record.seconds, scenarios))
    for each in release.approvals:
        found.append(Span(f"Approve {each.approval.group}: {each.approval.role}", each.approval.time, 0, []))
    found.sort(key=lambda span: span.start.timestamp())
    return [*found, Span("Publish", release.judged_at, 0, [])]
