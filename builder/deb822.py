"""Debian's package records, as in dpkg's status file, an archive's index and what apt shows."""

import re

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
