"""Where a value was written, so that a finding can point there."""

from dataclasses import dataclass
from typing import Any

from ..core.documents import Document, Key
from ..core.findings import Finding, Severity, Stage

MOST_FINDINGS = 1000


@dataclass(frozen=True)
class Place:
    field: str | None  # a key, a column or a flag
    file: str | None = None
    line: int | None = None
    column: int | str | None = None

    @classmethod
    def at(cls, document: Document, *keys: Key) -> "Place":
        found = document.finding(keys, "", "")
        return cls(found.field, found.file, found.line, found.column)

    def finding(self, message: str, fix: str, *, error: bool = True, **more: Any) -> Finding:
        severity = Severity.ERROR if error else Severity.WARNING
        return Finding(Stage.INPUT, message, fix, severity, **vars(self), **more)

    def invalid(self, value: object, reason: object, *, error: bool = True, **more: Any) -> Finding:
        """`reason` says what a right value looks like."""
        text = excerpt(value)
        message = f"{self.field} is not valid: {text!r}." if text else f"{self.field} is empty."
        return self.finding(message, f"Correct it: {reason}.", error=error, found=text, **more)

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else self.field or "the default"


@dataclass(frozen=True)
class Placed:
    value: Any
    place: Place


def excerpt(value: object) -> str:
    text = str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def capped(findings: list[Finding]) -> list[Finding]:
    """Errors first, and at most `MOST_FINDINGS` of each severity."""
    kept = []
    for severity in (Severity.ERROR, Severity.WARNING):
        found = [each for each in findings if each.severity is severity]
        kept += found[:MOST_FINDINGS]
        if more := found[MOST_FINDINGS:]:
            message = f"{len(more):,} more {severity}s are not listed."
            kept.append(
                Finding(Stage.INPUT, message, "Mend those above, and run again.", severity, file=more[0].file)
            )
    return kept
