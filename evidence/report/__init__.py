"""Offline pages: a release's `report.html`, and the history of checks. No script, and all is escaped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2

from ...core.events import duration
from ...core.text import printable
from ...profiles import platforms
from ...profiles.catalog import FIRST_GROUP
from .. import layout
from ..release.history import Row
from ..release.verified import Verified
from ..statements.record import Record
from ..statements.vulnerabilities import SEVERITIES, Vulnerability, by_waiver, count, database_needs
from . import criteria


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


MOST_ROWS = 100  # the signed statements hold the rest
_STATES = {"qualified": "good", "passed": "good", "failed": "bad", "unsupported": "partial"}


def render(release: Verified, notes: Mapping[str, Sequence[str]] | None = None) -> str:
    scan, at = release.scan, release.judged_at
    findings = (scan and scan.findings) or []
    blocking = scan.blocking(at) if scan else []
    stopping = {(each.id, each.package) for each in blocking}

    accepted = scan.accepted(at) if scan else []
    risks = by_waiver(accepted)

    def urgency(each: Vulnerability) -> tuple[bool, bool, float, str]:
        return (each.id, each.package) not in stopping, not each.waived(at), -(each.score or 0), each.id

    ordered = sorted(
        (each for each in findings if not (each.waived(at) and each.waiver in risks)), key=urgency
    )

    # A CVE counts once, at its worst.
    worst = {each.id: each.severity for each in sorted(findings, key=lambda f: SEVERITIES.index(f.severity))}
    licences = release.entitlement.licences if release.entitlement else {}
    return _template().render(
        release=release,
        layout=layout,
        first_group=FIRST_GROUP,
        weak_database=bool(scan and database_needs(scan.databases, at)),
        most_rows=MOST_ROWS,
        criteria=criteria.judge(release),
        anchor=criteria.anchor,
        spans=spans(release),
        platforms=_platforms(release),
        sizes={name: (release.folder / name).stat().st_size for name in release.checked_disks},
        notes=notes or {},
        hardening=release.hardening,
        findings={
            "that an upgrade mends": [each for each in ordered if each.upgrade],
            "for which no fix exists": [each for each in ordered if not each.upgrade],
        },
        risks={waiver: sorted({each.id for each in own}) for waiver, own in risks.items()},
        accepted=count(accepted),
        cleared=scan.ruled_out if scan else 0,
        blocking=count(blocking),
        stopping=stopping,
        waived=count([each for each in ordered if each.waived(at)]),
        severities=Counter(worst.values()),
        common_licences=_commonest(licences),
    )


def by_record(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault(row.key[:2], []).append(row)
    return groups


def render_history(rows: Sequence[Row]) -> str:
    versions = dict.fromkeys(each.version for row in rows for each in row.results)
    return _template("history").render(rows=rows, groups=by_record(rows), versions=versions, most_bars=60)


def _platforms(release: Verified) -> list[tuple[str, Record | None]]:
    """A row for each record, and one for each known platform that has none."""
    known = platforms.every()
    titles = {each.name: each.title for each in known}
    imitated = {each.look_alike: f"{each.title}, imitated" for each in known}
    rows: list[tuple[str, Record | None]] = []
    for name in dict.fromkeys([*titles, *(each.platform for each in release.records)]):
        records = [each for each in release.records if each.platform == name]
        title = (titles | imitated).get(name, name)
        named = [(f"{title}, the suite {each.suite}" if each.custom else title, each) for each in records]
        rows += named or [(title, None)]
    return rows


def _commonest(licences: dict[str, str]) -> list[tuple[str, int]]:
    words = (set(text.replace("(", " ").replace(")", " ").split()) for text in licences.values())
    counts = Counter(word for each in words for word in sorted(each - {"AND", "OR", "WITH", "NOASSERTION"}))
    return counts.most_common(10)


def _moment(when: datetime) -> str:
    return when.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def _visible(value: object) -> object:
    """A guest's control characters must not reorder or hide the text around them."""
    return printable(value) if type(value) is str else value


@cache
def _template(name: str = "page") -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {
        "duration": duration,
        "moment": _moment,
        "count": "{:,}".format,
        "megabytes": lambda size: f"{size / 1e6:,.0f} MB",
        "state": lambda verdict: _STATES.get(verdict, "none"),
    }
    return environment.get_template(f"{name}.html.j2")
