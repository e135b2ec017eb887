"""The signed log of every attempt to qualify a candidate, and the files of the records that were replaced."""

import hashlib
import json
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from ...core import documents, files
from ...core.documents import Model
from ...core.findings import Stage
from .. import layout
from ..signing import bundle
from ..signing.keys import Signer
from ..signing.trust import Trust

PREDICATE_TYPE = "urn:omnia-guest:attempts:v1"
LOGGED = "attemptLogged"  # a note on a record's bundle, so that a deleted log is noticed
EARLIER = "earlier-failures.json"  # beside a supplement's record, in place of a log
_DISK = "disk"


def record_name(record: Mapping[str, Any]) -> str:
    """A user's own suite has a record of its own, so that it never replaces ours."""
    name = "{platform}-{profile}-{group}".format_map(record)
    return f"{name}-suite-{record['suite']}" if record.get("custom") else name


class Attempt(Model):
    record: str
    group: str
    verdict: str
    reason: str
    suite: str
    accelerator: str | None
    started: AwareDatetime
    failed_checks: list[str] = Field(default_factory=list)  # as "scenario: check: detail"
    suite_sha256: str | None = None  # of the files of a user's own suite

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Attempt":
        """From a record's JSON."""
        started = datetime.fromisoformat(record["started"])
        custom = json.dumps(record["custom"], sort_keys=True).encode() if record.get("custom") else None
        return cls(
            record=record_name(record),
            **{key: record[key] for key in ("group", "verdict", "reason", "suite", "accelerator")},
            started=started if started.tzinfo else started.replace(tzinfo=UTC),
            failed_checks=[
                "{scenario}: {name}: {detail}".format_map(each).removesuffix(": ")
                for each in record["checks"]
                if each["result"] == "failed"
            ],
            suite_sha256=hashlib.sha256(custom).hexdigest() if custom else None,
        )

    @property
    def label(self) -> str:
        return f"{self.started.astimezone(UTC):%Y%m%dT%H%M%S.%fZ}-{self.record}"

    @property
    def identity(self) -> str:
        """Without the suite's digest, which an older log lacks."""
        return self.model_dump_json(exclude={"suite_sha256"})

    @property
    def sha256(self) -> str:
        """Approvals sign this, so what goes into it can never change."""
        return hashlib.sha256(json.dumps([self.label, self.reason, self.failed_checks]).encode()).hexdigest()


class Log(Model):
    format: Literal[1] = 1
    attempts: list[Attempt]


@dataclass(frozen=True)
class History:
    attempts: list[Attempt] = field(default_factory=list)  # the oldest first, with the present records
    unlogged: list[str] = field(default_factory=list)  # records that say they are in the log, and are not

    @property
    def failures(self) -> list[Attempt]:
        return [each for each in self.attempts if each.verdict == "failed"]


def add(
    candidate: Path, disk_sha256: str, new: Attempt, signer: Signer, others: Sequence[Attempt] = ()
) -> None:
    """Log an attempt, and `others` if the log lacks them. Call it before the record's files are replaced."""
    path = candidate / layout.ATTEMPT_LOG
    logged, subjects = list[Attempt](), {_DISK: disk_sha256}
    if path.exists():  # whoever signs a record has verified the candidate
        statement = bundle.read_unverified(path)
        logged = bundle.parse(path, statement.predicate, Log).attempts
        subjects |= {name: sha for name, sha in statement.subjects.items() if name != _DISK}
    # Those of a candidate from before there was a log are in none.
    bundles = sorted(candidate.glob(layout.record_bundle("*")))
    present = [Attempt.of(bundle.read_unverified(each).predicate) for each in bundles]
    log = Log(attempts=merged(logged, present, others, [new]))
    replaced = next((each for each in present if each.record == new.record and each != new), None)
    kept = None
    try:
        name = layout.attempt_folder(replaced.label) if replaced else ""
        if replaced and not (_holds(name, subjects) and (candidate / name).exists()):
            _copy(candidate, replaced.record, kept := candidate / name)
            subjects |= {f"{name}/{each}": sha for each, sha in layout.digests(kept).items()}
        bundle.write(path, bundle.Statement(PREDICATE_TYPE, subjects, log.model_dump(mode="json")), signer)
    except BaseException:
        if kept:
            shutil.rmtree(kept, ignore_errors=True)
        raise


def read(path: Path, trust: Trust, disk_sha256: str) -> tuple[list[Attempt], dict[str, str]]:
    """The logged attempts, and the files of replaced records that the log signs for."""
    statement = bundle.read(path, PREDICATE_TYPE, trust, "qualify")
    if statement.subjects.get(_DISK) != disk_sha256:
        raise bundle.refusal(path, "is the log of another disk")
    signed = {name: sha for name, sha in statement.subjects.items() if name != _DISK}
    if foreign := [name for name in signed if not name.startswith(layout.attempt_folder(""))]:
        raise bundle.refusal(path, f"signs for {foreign[0]}, which is outside its folder")
    return bundle.parse(path, statement.predicate, Log).attempts, signed


def listed_in(path: Path) -> list[Attempt]:
    """Those of a plain file, if it is there."""
    return documents.load_json(path, Log, stage=Stage.ARTIFACT).attempts if path.exists() else []


def merged(*lists: Sequence[Attempt]) -> list[Attempt]:
    unique = {each.identity: each for attempts in lists for each in attempts}
    return sorted(unique.values(), key=lambda each: each.started)


def unfinished(names: Collection[str], history: History, signed: Collection[str]) -> list[str]:
    """What a killed `qualify` left: files in the folder of a known attempt, where nothing is signed yet."""
    folders = {f"{layout.RECORDS}/{each.record}" for each in history.attempts}
    folders |= {layout.attempt_folder(each.label) for each in history.attempts}
    unsigned = {folder for folder in folders if not _holds(folder, signed)}
    return sorted(name for name in names if name.rpartition("/")[0] in unsigned)


def _holds(folder: str, names: Collection[str]) -> bool:
    return any(name.startswith(f"{folder}/") for name in names)


def _copy(candidate: Path, record: str, kept: Path) -> None:
    shutil.rmtree(kept, ignore_errors=True)  # of a killed run
    files.make_folder(kept)
    for path in (*(candidate / layout.RECORDS / record).glob("*"), candidate / layout.record_bundle(record)):
        if path.is_file() and not files.is_partial(path.name):
            files.write(kept / path.name, path.read_bytes())
