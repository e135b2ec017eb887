"""Read the module list that Go's linker puts in a program, for those that syft passes over in silence.

syft finds nothing in conda-forge's kubectl, API server, controller manager and scheduler.
"""

import mmap
import re
import tarfile
from pathlib import Path
from typing import Any

# Its flags say that two strings follow at once, as they do since Go 1.18.
_HEADER = b"\xff Go buildinf:\x08\x02" + bytes(16)
Artifacts = list[dict[str, Any]]


def of_layer(blob: Path) -> Artifacts:
    """Of each program in an uncompressed layer. Any other blob has none."""
    try:
        with tarfile.open(blob, "r:") as layer:
            programs = [each for each in layer if each.isfile() and each.mode & 0o100]
    except tarfile.TarError:
        return []
    return [
        found for each in programs for found in of_file(blob, f"/{each.name}", each.offset_data, each.size)
    ]


def of_file(path: Path, shown_as: str, start: int = 0, size: int | None = None) -> Artifacts:
    """A program's modules and its standard library, as syft would list them."""
    if not (size := path.stat().st_size if size is None else size):
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (header := data.find(_HEADER, start, start + size)) < 0:
            return []
        toolchain, end = _string(data, header + len(_HEADER))
        listed, _ = _string(data, end)
    modules = [("stdlib", toolchain)]
    for kind, name, version in re.findall(r"^(mod|dep|=>)\t(\S+)\t(\S+)", listed, re.MULTILINE):
        if kind == "=>":  # replaces the line before; a folder's name is no module's
            replaced, _ = modules.pop()
            name = replaced if name.startswith((".", "/")) else name
        modules.append((name, version))
    common = {"type": "go-module", "language": "go", "foundBy": "omnia-guest"}
    return [
        {
            "id": f"{shown_as} {name}",
            "name": name,
            "version": version,
            "locations": [{"path": shown_as}],
            **common,
        }
        for name, version in modules
    ]


def _string(data: mmap.mmap, at: int) -> tuple[str, int]:
    """A length in LEB128 and that many bytes. Returns them, and where they end."""
    size = 0
    for index, byte in enumerate(data[at : at + 4]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    start = at + index + 1
    return data[start : start + size].decode(errors="replace"), start + size
