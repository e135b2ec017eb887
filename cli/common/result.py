"""What a command returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.findings import Finding


@dataclass(frozen=True)
class Result:
    data: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON object
    findings: Sequence[Finding] = ()
    show: Sequence["str | Table"] = ()  # what a person sees instead; never read as markup


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
