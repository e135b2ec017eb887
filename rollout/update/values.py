"""The kinds of value in a rollout's files, and host ranges."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, TypeVar

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from pydantic import AfterValidator, BeforeValidator, Field

MAX_NODES = 100_000
T = TypeVar("T")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key by which SU2 comes before SU10."""
    parts = re.split(r"([0-9]+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def expand(ranges: str) -> list[str]:
    """The names in `n[01-04,07],login1`. Spaces separate names as commas do."""
    pieces = re.findall(r"(?:\[[^\]]*\]|[^\s,])+", ranges.lower())
    pieces = ["".join(piece.split()) for piece in pieces]
    if not pieces or not all(re.fullmatch(r"([a-z0-9._-]|\[[0-9,-]+\])+", piece) for piece in pieces):
        raise ValueError("write hostnames or ranges, as in node[001-064],login1")
    if sum(map(_size, pieces)) > MAX_NODES:
        raise ValueError(f"a range may hold at most {MAX_NODES:,} names")
    try:
        return [name for piece in pieces for name in _names(piece)]
    except NodeSetException as error:
        raise ValueError(f"not a host range: {error}") from None


def fold(names: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))


def _names(piece: str) -> Iterable[str]:
    return NodeSet(piece, resolver=RESOLVER_NOGROUP) if "[" in piece else [piece]


def _size(piece: str) -> int:
    def span(part: str) -> int:
        first, _, last = part.partition("-")
        return abs(int(last) - int(first)) + 1 if first.isdigit() and last.isdigit() else 1

    return math.prod(sum(map(span, inside.split(","))) for inside in re.findall(r"\[(.*?)\]", piece))


def _number_as_text(value: object) -> object:
    # Not a float, which only the reader of a YAML file can spell: 2.10 is not 2.1.
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _joined(value: object) -> object:
    listed = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return ",".join(value) if isinstance(value, list) and listed else value


def _split(value: object) -> object:
    if isinstance(value, str):
        return re.split(r",\s*(?=/)" if value.startswith("/") else r",\s*", value)
    return value if isinstance(value, list | tuple) else [value]


def _checked(ranges: str) -> str:
    expand(ranges)
    return ranges


def shaped(pattern: str, rule: str) -> AfterValidator:
    """Like a field's `pattern`, with an error in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


_LABEL = shaped(r"[A-Za-z0-9][\w.+~^:-]{0,199}", "use letters, digits and . _ + ~ ^ : - only, with no spaces")
Label = Annotated[str, _LABEL, BeforeValidator(_number_as_text)]
Service = Annotated[str, shaped(r"\w[\w.:@\\-]{0,254}", "name one systemd unit, as in slurmd")]
Ranges = Annotated[str, BeforeValidator(_joined), AfterValidator(_checked)]
Several = Annotated[list[T], BeforeValidator(_split)]  # a list, one value, or `a, b`; not for commands
Seconds = Annotated[int, Field(ge=1, le=30 * 86400)]
