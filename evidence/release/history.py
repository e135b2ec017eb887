"""Each check's results and times over many records, and which checks flake."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from ...core import documents
from ...core.findings import Failure, Finding, Stage
from .. import layout
from ..signing.trust import Trust
from ..statements import attempts
from ..statements.record import Record
from . import supplement, verify
from .verified import Verified

_WORST_FIRST = ("failed", "skipped", "passed")
# A test's parameters, in brackets, may hold a colon.
_LOGGED = re.compile(r"(.*?): ((?:\[.*?\]|.)*?)(?:: (.*))?", re.DOTALL)


class Key(NamedTuple):
    record: str
    accelerator: str
    scenario: str
    check: str


@dataclass(frozen=True)
class Result:
    version: str
    disk_sha256: str
    started: datetime
    result: str
    seconds: float | None  # none in an older record, or where only the log of attempts is left
    detail: str
    suite_sha256: str | None = None  # of the files of a user's own suite


@dataclass(frozen=True)
class Row:
    key: Key
    results: list[Result]  # the oldest first

    def count(self, result: str) -> int:
        return sum(each.result == result for each in self.results)

    @property
    def pass_rate(self) -> float | None:
        """A check that was skipped did not run."""
        ran = self.count("passed") + self.count("failed")
        return self.count("passed") / ran if ran else None

    @property
    def flaky(self) -> bool:
        """It both passed and failed with one disk and one suite. Any other difference may be theirs."""
        passed = {(each.disk_sha256, each.suite_sha256) for each in self.results if each.result == "passed"}
        passed |= {(disk, None) for disk, _ in passed}  # an older log does not say which suite failed
        return any(
            (each.disk_sha256, each.suite_sha256) in passed
            for each in self.results
            if each.result == "failed"
        )

    @property
    def times(self) -> dict[str, float] | None:
        """Of the passes: a failure often ends early, or at its limit."""
        found = [
            each.seconds for each in self.results if each.result == "passed" and each.seconds is not None
        ]
        return {"least": min(found), "median": round(median(found), 1), "most": max(found)} if found else None

    def to_json(self) -> dict[str, Any]:
        counts = {result: self.count(result) for result in _WORST_FIRST}
        results = [vars(each) | {"started": each.started.isoformat()} for each in self.results]
        judged = {"pass_rate": self.pass_rate, "flaky": self.flaky, "seconds": self.times}
        return {**self.key._asdict(), **counts, **judged, "results": results}


def read(folders: Sequence[Path], trust: Trust) -> list[Verified]:
    """Releases and candidates, each with those of the other folders that are its supplements."""
    whole = [each for each in folders if not each.is_dir() or (each / layout.PROVENANCE).exists()]
    releases = [verify.verify_candidate(each, trust, disks=False) for each in whole]
    for folder in (each for each in folders if each not in whole):
        if not (about := [at for at, each in enumerate(releases) if supplement.names_disk(folder, each)]):
            message = f"{folder} is a supplement to none of these releases."
            raise Failure(Finding(Stage.ARTIFACT, message, "Name its release too.", file=str(folder)))
        releases[about[0]] = supplement.add(releases[about[0]], [folder], trust)
    return releases


def rows(releases: Iterable[Verified]) -> list[Row]:
    """Those that failed at some time come first. A run counts once, in however many records it stands."""
    found: dict[Key, dict[object, Result]] = defaultdict(dict)
    for release in releases:
        for key, result in _results(release):
            same = found[key].setdefault(run := (result.disk_sha256, result.started), result)
            # The product's own checks come once for each node.
            found[key][run] = min(same, result, key=lambda each: _WORST_FIRST.index(each.result))
    listed = [Row(key, sorted(runs.values(), key=lambda each: each.started)) for key, runs in found.items()]
    return sorted(listed, key=lambda row: (not row.flaky, not row.count("failed"), row.key[:3]))


def _results(release: Verified) -> Iterator[tuple[Key, Result]]:
    kept = [
        name
        for name in release.digests
        if name.startswith(layout.attempt_folder("")) and name.endswith("/record.json")
    ]
    records = [documents.load_json(release.folder / name, Record, stage=Stage.ARTIFACT) for name in kept]
    records += [*release.records, *(one for each in release.supplements for one in each.records)]
    starts = set()
    for record in records:
        started = {(each.name, each.run): each.started or record.attempt.started for each in record.scenarios}
        starts |= {(record.name, when) for when in (record.attempt.started, *started.values())}
        suite = record.attempt.suite_sha256
        for check in record.checks:
            when = started.get((check.scenario, check.run), record.attempt.started)
            key = Key(record.name, record.accelerator or "", check.scenario, check.name)
            yield (
                key,
                Result(
                    release.version,
                    release.disk_sha256,
                    when,
                    check.result,
                    check.seconds,
                    check.detail,
                    suite,
                ),
            )
    homes = (each.folder / layout.RECORDS / one.name for each in release.supplements for one in each.records)
    told = (attempts.listed_in(home / attempts.EARLIER) for home in homes)
    for attempt in attempts.merged(release.history.failures, *told):
        if (attempt.record, attempt.started) not in starts:
            yield from _logged(release, attempt)


def _logged(release: Verified, attempt: attempts.Attempt) -> Iterator[tuple[Key, Result]]:
    about = release.version, release.disk_sha256, attempt.started
    failed = Result(*about, "failed", None, "", attempt.suite_sha256)
    for line in attempt.failed_checks:
        scenario, name, detail = found.groups("") if (found := _LOGGED.fullmatch(line)) else (line, "", "")
        yield Key(attempt.record, attempt.accelerator or "", scenario, name), replace(failed, detail=detail)
