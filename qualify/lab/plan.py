"""All that the workers inside a lab need to know. The runner writes it, and they only read it."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ...core.documents import Model
from ...inventory.site import LabAdjustment
from ..scenarios.scenario import Scenario
from .accelerator import Name

VARIABLE = "OMNIA_LAB_PLAN"  # holds the plan's path


class Plan(Model):
    format: Literal[1] = 1
    name: str  # the lab's
    folder: Path  # the lab's, as seen from inside; it goes away with the lab
    workdir: Path  # logs, which stay
    candidate: Path
    disk: Path  # the candidate's qcow2
    provider: str
    settings: dict[str, str] = Field(default_factory=dict)  # the provider's; never a secret
    hidden: list[Path] = Field(default_factory=list)  # the provider's folders, kept from the product
    accelerator: Name
    scenarios: list[Scenario]
    adjustments: dict[str, list[LabAdjustment]] = Field(default_factory=dict)  # by scenario
    workers: int = 1
    keep: Literal["never", "failed", "passed"] = "never"  # when guests stay up for a person

    @property
    def trust(self) -> Path:
        return self.folder / "trust" / "trust.yml"

    @property
    def suite(self) -> Path:
        """The files of a user's own."""
        return self.folder / "suite"

    @property
    def junit(self) -> Path:
        return self.workdir / "junit.xml"

    @property
    def journal(self) -> Path:
        return self.workdir / "journal.jsonl"

    def patience(self, seconds: float) -> float:
        """A deadline that suits KVM, stretched for emulation on a busy host."""
        return seconds * (4 if self.accelerator == "tcg" else 1)

    def exhibits(self, scenario: str) -> Path:
        """Definitions, consoles and screenshots: a scenario's part of the record."""
        return self.workdir / "exhibits" / scenario
