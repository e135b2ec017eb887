"""Slurm's partitions, from slurm.conf or from sinfo, and each SU's share of them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core.findings import Failure, Finding, Stage
from ...core.text import MIB, read_text
from ..update.values import expand
from .plan import Member

Partitions = dict[str, set[str]]
SINFO = ("sinfo", "--all", "--noheader", "--format=%R %N")
_MOST_INCLUDES = 10


def from_sinfo(text: str) -> Partitions:
    found: Partitions = {}
    for name, ranges in re.findall(r"^(\S+) +(\S+) *$", text, re.MULTILINE):
        found.setdefault(name, set()).update(expand(ranges))
    return found


def from_slurm_conf(path: Path) -> Partitions:
    lines = _lines(path, _MOST_INCLUDES)
    try:
        nodes = {
            name: line.get("features", line.get("feature", "")).split(",")
            for line in lines
            if line.get("nodename", "default").lower() != "default"
            for name in expand(line["nodename"])
        }
        sets = {"all": set(nodes)}
        for line in (each for each in lines if "nodeset" in each):
            featured = {name for name, has in nodes.items() if line.get("feature") in has}
            sets[line["nodeset"].lower()] = featured | _members(line.get("nodes", ""), {})
        found, default = {}, ""
        for line in (each for each in lines if "partitionname" in each):
            if line["partitionname"].lower() == "default":
                default = line.get("nodes", default)
            else:
                found[line["partitionname"]] = _members(line.get("nodes", default), sets)
    except ValueError as error:
        message = f"A node list in {path} is not valid."
        raise Failure(Finding(Stage.INPUT, message, f"Correct it: {error}.")) from None
    if not found:
        raise Failure(Finding(Stage.INPUT, f"{path} defines no partition.", "Give the cluster's slurm.conf."))
    return found


def shares(members: Sequence[Member], partitions: Partitions) -> dict[str, dict[str, float]]:
    names = {member.hostname for member in members}
    counts = {name: (len(names & nodes), len(nodes)) for name, nodes in partitions.items()}
    return {
        name: {"nodes": part, "of": whole, "percent": round(100 * part / whole, 1)}
        for name, (part, whole) in counts.items()
        if part
    }


def _members(ranges: str, sets: Mapping[str, set[str]]) -> set[str]:
    names = expand(ranges) if ranges.strip() else []
    return {node for name in names for node in sets.get(name, (name,))}


def _lines(path: Path, depth: int, cluster: str = "%c") -> list[dict[str, str]]:
    lines: list[dict[str, str]] = []
    text = re.sub(r"(?<!\\)#.*", "", read_text(path, limit=16 * MIB))
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE):
            if not depth:
                message = f"{path} includes itself."
                raise Failure(Finding(Stage.INPUT, message, "Remove the loop.", file=str(path)))
            # In the file's name, %c stands for the ClusterName so far, in lower case.
            cluster = next((each["clustername"].lower() for each in lines if "clustername" in each), cluster)
            lines += _lines(path.parent / include[1].replace("%c", cluster), depth - 1, cluster)
        else:
            pairs = re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', line)
            lines.append({key.lower(): value.strip('"') for key, value in pairs})
    return lines
