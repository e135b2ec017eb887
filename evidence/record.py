"""A qualification record: what really ran, on which disk, and how it ended."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..core import files
from ..core.documents import Model
from . import bundle, layout
from .keys import Signer

PREDICATE_TYPE = "urn:omnia-guest:record:v1"
Verdict = Literal["qualified", "failed", "unsupported", "not-run", "look-alike"]


class Check(Model):
    name: str
    scenario: str
    result: Literal["passed", "failed", "skipped"]
    node: str | None = None
    detail: str = ""


class Scenario(Model):
    name: str
    result: Literal["passed", "failed", "skipped"]
    seconds: float
    hardware: list[dict[str, Any]] = Field(default_factory=list)  # a guest each, enough to replay it
    criteria: list[str] = Field(default_factory=list)  # the acceptance criteria it shows, as AC-001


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

    @property
    def name(self) -> str:
        return f"{self.platform}-{self.profile}-{self.group}"

    @model_validator(mode="after")
    def _claims_only_what_ran(self) -> Self:
        results = {each.result for each in self.scenarios} | {each.result for each in self.checks}
        earned = self.accelerator and self.scenarios and self.checks and results == {"passed"}
        if self.verdict == "qualified" and not earned:
            raise ValueError("qualified needs a boot, scenarios and checks, and all of them passed")
        return self


def folder(candidate: Path, record: Record) -> Path:
    return candidate / layout.RECORDS / record.name


def write(candidate: Path, record: Record, signer: Signer) -> None:
    """Write record.json, and sign for it and for the files already beside it (JUnit, consoles)."""
    home = folder(candidate, record)
    content = record.model_dump(mode="json")
    files.write_json(home / "record.json", content)
    subjects = {"disk": record.disk_sha256}
    subjects |= {f"{layout.RECORDS}/{record.name}/{name}": sha for name, sha in layout.digests(home).items()}
    statement = bundle.Statement(PREDICATE_TYPE, subjects, content)
    bundle.write(candidate / layout.record_bundle(record.name), statement, signer)
