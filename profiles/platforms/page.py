"""The part of docs/platforms.md that is made from the platform files. `make platform-table` rewrites it."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ...core import files
from . import Platform, every

START, END = "<!-- From profiles/platforms/; `make platform-table` rewrites it. -->", "<!-- End. -->"


def refreshed(page: str) -> str:
    before, rest = page.split(START)
    return f"{before}{START}\n\n{markdown(every())}\n{END}{rest.split(END)[1]}"


def markdown(platforms: list[Platform]) -> str:
    columns = [dict(_rows(platform)) for platform in platforms]
    lines = [_line(["", *(each.title for each in platforms)]), "|---" * (len(platforms) + 1) + "|"]
    lines += [_line([label, *(column[label] for column in columns)]) for label in columns[0]]
    for platform in platforms:
        lines += ["", f"### Quirks of {platform.title}", "", *(f"- {quirk}" for quirk in platform.quirks)]
    return "\n".join(lines) + "\n"


def _rows(platform: Platform) -> list[tuple[str, str]]:
    hardware = platform.hardware
    return [
        ("Profile", f"`{platform.profile}`"),
        *platform.questions(),
        ("Machine", f"{hardware.machine}, {hardware.firmware.upper()}"),
        ("Secure Boot", "on" if hardware.secure_boot else "off"),
        ("CPU", platform.cpu_type),
        (
            "Devices",
            f"{hardware.disk_controller} disk, {hardware.nic_model} NIC, seed on {hardware.seed_bus}",
        ),
    ]


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    files.write(path, refreshed(path.read_text(encoding="utf-8")))
