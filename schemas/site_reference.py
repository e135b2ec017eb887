"""Write the table of keys in docs/site.md from their declarations. `make schemas` runs this."""

import re
from pathlib import Path

from omnia_guest.cli.guest.flags import KEYS
from omnia_guest.inventory.site import Site
from omnia_guest.inventory.site.kinds import declarations

PAGE = Path(__file__).parents[1] / "docs/site.md"
_TABLE = re.compile(r"(?m)^\| Key \|.*\n(\|.*\n)*")


def table() -> str:
    rows = ["| Key | Kind | Flag | Default | Meaning |", "|---|---|---|---|---|"]
    for key, declared, field in declarations(Site):
        flags = [
            name
            for name, sets in KEYS.items()
            if f"{key}.".startswith(f"{sets}.") or sets.startswith(f"{key}.")
        ]
        plain = field.is_required() or field.default_factory or field.default is None
        default = declared.default or ("" if plain else f"`{str(field.default).lower()}`")
        kind = f"{declared.kind} here" if declared.local else declared.kind
        written = ", ".join(f"`--{name.replace('_', '-')}`" for name in flags)
        rows.append(f"| `{key}` | {kind} | {written} | {default} | {declared.meaning} |")
    return "\n".join(rows) + "\n"


def page() -> str:
    return _TABLE.sub(lambda _: table(), PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
