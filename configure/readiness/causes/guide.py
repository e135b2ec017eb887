"""The table of causes in docs/troubleshooting.md. `make cause-table` writes it."""

import sys
from pathlib import Path
from string import Formatter

from . import TABLE
from .rule import Cause

_MARK = "<!-- `make cause-table` writes the rest of this page from the rules. -->\n"


def _row(cause: Cause) -> str:
    names = {name: name.upper() for _, name, *_ in Formatter().parse(cause.fix) if name}
    found = "always" if cause.standing else "after a failure"
    cells = (f"`{cause.name}`", cause.summary, found, cause.fix.format(**names))
    return f"| {' | '.join(cells)} |\n"


def refreshed(page: str) -> str:
    head = "| Cause | What is wrong | Looked for | Way out |\n|---|---|---|---|\n"
    tables = (f"\n### {layer}\n\n{head}{''.join(map(_row, causes))}" for layer, causes in TABLE.items())
    return page[: page.index(_MARK)] + _MARK + "".join(tables)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
