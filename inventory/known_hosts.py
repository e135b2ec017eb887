"""Keep a site's lines in a known_hosts file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core import files
from ..core.text import MIB, read_text


def names(hosts: Iterable[object], port: int | None) -> tuple[str, ...]:
    plain = tuple(map(str, hosts))
    return plain if port in (None, 22) else (*plain, *(f"[{name}]:{port}" for name in plain))


def lines(path: Path) -> list[str]:
    return (
        [line for line in read_text(path, limit=64 * MIB).split("\n") if line.strip()]
        if path.exists()
        else []
    )


def write(path: Path, entries: Sequence[tuple[Sequence[str], str]]) -> None:
    """Each entry has names and a key. A name in several entries, as the VIP's is, may show any of their keys.

    Lines about other hosts stay: a jump host's, or those of nodes that this run does not list.
    """
    ours = {name for hosts, _ in entries for name in hosts}
    others = [line for line in lines(path) if not ours & set(line.split()[0].split(","))]
    written = [*others, *(f"{','.join(hosts)} {key}" for hosts, key in entries)]
    files.write(path, "".join(f"{line}\n" for line in written))
