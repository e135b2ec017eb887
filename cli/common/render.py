"""Results and findings for people. Users' text is shown as text, and secrets are masked."""

import os
import textwrap
from collections.abc import Sequence
from typing import TextIO

import typer

from ...core.findings import Finding, Severity
from ...core.secrets import redact
from ...core.text import printable
from .result import Table

MOST_FINDINGS = 200


def is_fancy(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def safe(value: object) -> str:
    return printable(redact(str(value)))


def show(parts: Sequence[str | Table], stream: TextIO) -> None:
    for part in parts:
        text, encoding = safe(part if isinstance(part, str) else _table(part)), stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def findings(found: Sequence[Finding], stream: TextIO) -> None:
    # Errors come last, where the eye lands, and are never the ones left out.
    shown = sorted(found, key=lambda finding: finding.severity is Severity.WARNING)[:MOST_FINDINGS]
    for finding in sorted(shown, key=lambda finding: finding.severity is Severity.ERROR):
        label = f"{finding.severity} [{finding.stage}]"
        if is_fancy(stream):
            label = typer.style(
                label, fg="red" if finding.severity is Severity.ERROR else "yellow", bold=True
            )
        place = "" if finding.place in finding.message else finding.place
        first, _, rest = safe(": ".join(filter(None, [place, finding.node, finding.message]))).partition("\n")
        under = (": ".join(filter(None, [each.node, each.message])) for each in finding.consequences)
        lines = [rest, *(f"- {safe(text).splitlines()[0]}" for text in under)]
        lines += [f"fix: {safe(finding.fix)}", f"owner: {finding.owner}"]
        print(label, first, file=stream)
        print(textwrap.indent("\n".join(filter(None, lines)), "    "), file=stream)
    if len(found) > len(shown):
        print(f"... and {len(found) - len(shown):,} more; --json lists them all.", file=stream)


def _table(table: Table) -> str:
    rows = [["-" if cell is None else " ".join(str(cell).split("\n")) for cell in row] for row in table.rows]
    rows.insert(0, [header.upper() for header in table.headers])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
