"""Debian's package records, as in dpkg's status file, an archive's index and what apt shows."""

import re
from pathlib import Path, PurePosixPath

from ...core import process
from ...core.findings import Stage

Record = dict[str, str]


def with_text(text: str) -> list[tuple[Record, str]]:
    """Each package's fields, and the paragraph that they were read from."""
    parts = re.split(r"\n\s*\n", text.strip())
    fields = (re.findall(r"^([\w-]+): ?(.*)", re.sub(r"\n[ \t]+", " ", part), re.MULTILINE) for part in parts)
    records = ({name: value.strip() for name, value in each} for each in fields)
    return [(record, f"{part}\n") for record, part in zip(records, parts, strict=True) if "Package" in record]


def paragraphs(text: str) -> list[Record]:
    return [record for record, _ in with_text(text) if "Version" in record]


def source_of(record: Record) -> tuple[str, str]:
    name, _, version = record.get("Source", record["Package"]).partition(" ")
    return name, version.strip("()") or record["Version"]


def built_using(record: Record) -> list[tuple[str, str]]:
    """The source packages that are compiled into this one, as Debian's Go and Rust libraries are."""
    listed = f"{record.get('Built-Using', '')}, {record.get('Static-Built-Using', '')}"
    return re.findall(r"([^\s,]+) \(= ([^\s)]+)\)", listed)


def is_older(version: str, than: str) -> bool:
    if version == than:
        return False
    argv = ["dpkg", "--compare-versions", "--", version, "ge", than]
    # Asked this way round, a version that dpkg cannot read counts as older.
    return process.run(argv, stage=Stage.ARTIFACT, timeout=60, check=False).returncode != 0


def notice(root: Path, package: str) -> str | None:
    path = inside(root, f"usr/share/doc/{package}/copyright")
    return path.read_text(encoding="utf-8", errors="replace") if path else None


def inside(root: Path, name: str) -> Path | None:
    """A file of the tree. A link that leads out of it would name a file of the build host."""
    path = (root / name).resolve()
    return path if path.is_relative_to(root.resolve()) and path.is_file() else None


def owns(root: Path, path: PurePosixPath) -> bool:
    """Whether a package installed this file, under this name or another."""
    file = inside(root, str(path).lstrip("/"))
    lists = (listing.read_text(errors="replace") for listing in root.glob("var/lib/dpkg/info/*.list"))
    names = (line for text in lists for line in text.splitlines() if line.endswith(f"/{path.name}"))
    return bool(file and any((other := inside(root, name[1:])) and other.samefile(file) for name in names))
