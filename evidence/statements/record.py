"""A qualification record: what really ran, on which disk, and how it ended."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from ...core import files
from ...core.documents import Model
from .. import layout
from ..signing import bundle, supply_chain
from ..signing.keys import Signer
from ..signing.trust import Trust
from . import attempts

PREDICATE_TYPE = "urn:omnia-guest:record:v1"
DISK = "disk"  # the subject that stands for the qcow2
Verdict = Literal["qualified", "failed", "unsupported", "not-run", "look-alike", "passed"]


class Check(Model):
    name: str
    scenario: str
    result: Literal["passed", "failed", "skipped"]
    node: str | None = None
    detail: str = ""
    criteria: list[str] = Field(default_factory=list)  # the acceptance criteria it shows, as AC-005
    seconds: float | None = None
    run: int = 1  # of its scenario


class Control(Model):
    node: str
    id: str
    title: str
    result: Literal["passed", "failed", "exception", "manual", "unknown"]
    detail: str = ""
    reason: str = ""  # for an exception


class Benchmark(Model):
    """The CIS Kubernetes checks. Apart from the lab's own, as an exception is no pass and no failure."""

    benchmark: str  # its version
    checks: list[Control]

    def ids(self, result: str) -> list[str]:
        """Those with this result on any node."""
        return [*dict.fromkeys(each.id for each in self.checks if each.result == result)]


class Scenario(Model):
    name: str
    result: Literal["passed", "failed", "skipped"]
    seconds: float
    hardware: list[dict[str, Any]] = Field(default_factory=list)  # a guest each, enough to replay it
    criteria: list[str] = Field(default_factory=list)  # the acceptance criteria it shows, as AC-001
    cis: Benchmark | None = None
    run: int = 1  # a scenario that was repeated is listed once for each run
    started: AwareDatetime | None = None  # its lab's start, which tells one run from another


class Custom(Model):
    """A suite of a user's own. The record's folder holds these files, in suite.tar."""

    file: str
    files: dict[str, str]  # SHA-256 by path


class Shard(Model):
    number: int
    of: int
    scenarios: list[str]  # of the whole suite


class Record(Model):
    format: Literal[1] = 1
    platform: str
    profile: str
    profile_version: str
    profile_sha256: str
    group: str
    disk_sha256: str  # of the qcow2
    build_id: str
    verdict: Verdict
    reason: str = ""  # why it is not-run, unsupported or failed
    suite: str
    accelerator: Literal["kvm", "tcg"] | None  # None when nothing booted
    provider: str
    versions: dict[str, str] = Field(default_factory=dict)
    lab_adjustments: list[str] = Field(default_factory=list)
    untested: list[str]  # profile values that no boot covered, as "disk_controller=virtio-scsi"
    scenarios: list[Scenario] = Field(default_factory=list)
    checks: list[Check] = Field(default_factory=list)
    statements: list[str]  # the group's
    started: datetime
    seconds: float = 0
    replay_of: str | None = None  # in a replay, the SHA-256 of the first record's bundle
    custom: Custom | None = None
    shard: Shard | None = None

    @property
    def name(self) -> str:
        return attempts.record_name(vars(self))

    @property
    def attempt(self) -> attempts.Attempt:
        return attempts.Attempt.of(self.model_dump(mode="json"))

    @model_validator(mode="after")
    def _claims_only_what_ran(self) -> Self:
        results = {each.result for each in self.scenarios} | {each.result for each in self.checks}
        judged = (check.result for each in self.scenarios if each.cis for check in each.cis.checks)
        results |= {"failed" for result in judged if result in ("failed", "unknown")}
        earned = self.accelerator and self.scenarios and self.checks and results == {"passed"}
        if self.verdict in ("qualified", "passed") and not earned:
            raise ValueError(f"{self.verdict} needs a boot, scenarios and checks, and all of them passed")
        if self.verdict == "qualified" and (self.custom or self.shard):
            raise ValueError("a user's own suite, or a part of ours, qualifies nothing")
        return self


def folder(candidate: Path, record: Record) -> Path:
    return candidate / layout.RECORDS / record.name


def log(candidate: Path, record: Record, signer: Signer, others: Sequence[attempts.Attempt] = ()) -> bool:
    """Log the attempt, and keep the record that it replaces. A supplement is written once, and has no log."""
    if logged := (candidate / layout.PROVENANCE).exists():
        attempts.add(candidate, record.disk_sha256, record.attempt, signer, others)
    return logged


def write(candidate: Path, record: Record, signer: Signer) -> None:
    """Write record.json, and sign for it and for the files already beside it (JUnit, consoles)."""
    notes = {attempts.LOGGED: True} if log(candidate, record, signer) else {}
    home = folder(candidate, record)
    content = record.model_dump(mode="json")
    files.write_json(home / "record.json", content)
    for stale in home.glob("qualify.*.link"):
        stale.unlink()
    made = {f"{layout.RECORDS}/{record.name}/{name}": sha for name, sha in layout.digests(home).items()}
    for disk in candidate.glob("*.qcow2"):  # a supplement has none, and is no step of the release
        within = f"{layout.RECORDS}/{record.name}"
        made |= supply_chain.link(candidate, within, "qualify", {disk.name: record.disk_sha256}, made, signer)
    statement = bundle.Statement(PREDICATE_TYPE, {DISK: record.disk_sha256, **made}, content, notes=notes)
    bundle.write(candidate / layout.record_bundle(record.name), statement, signer)


def read(
    path: Path, trust: Trust, disk_sha256: str, built: Mapping[str, str]
) -> tuple[Record, dict[str, str]]:
    """A record of this disk and of a profile among the `built` files, and the files that it signs for."""
    return check(path, bundle.read(path, PREDICATE_TYPE, trust, "qualify"), disk_sha256, built)


def check(
    path: Path, statement: bundle.Statement, disk_sha256: str, built: Mapping[str, str]
) -> tuple[Record, dict[str, str]]:
    """As `read`, of a statement whose signature has passed."""
    found = bundle.parse(path, statement.predicate, Record)
    if {found.disk_sha256, statement.subjects.get(DISK)} != {disk_sha256}:
        raise bundle.refusal(path, "is the record of another disk")
    if found.profile_sha256 != built.get(layout.profile_file(found.profile)):
        raise bundle.refusal(path, "is the record of another profile")
    if path.name != Path(layout.record_bundle(found.name)).name:
        raise bundle.refusal(path, f"holds the record {found.name}")
    signed = {name: sha for name, sha in statement.subjects.items() if name != DISK}
    if foreign := [name for name in signed if not name.startswith(f"{layout.RECORDS}/{found.name}/")]:
        raise bundle.refusal(path, f"signs for {foreign[0]}, which is outside its record")
    return found, signed
