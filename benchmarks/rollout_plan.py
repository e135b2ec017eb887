"""Time and peak memory of `omnia-rollout plan` for many nodes, and for many SUs. It fails past a limit."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from omnia_guest.core import documents

SIZES = (2_000, 20_000)
UNIT_SIZE = 100
ORDERED_UNITS = (4_000, 40_000)
MOST_RATIO, MOST_MB = 12, 300
# The second time starts after the imports, which would otherwise flatter the ratio.
PROGRAM = """
import sys, time
import omnia_guest.rollout.preview, omnia_guest.cli.common.outcome
from omnia_guest.cli.rollout.main import main
started = time.process_time()
code = main()
print(time.process_time() - started, file=sys.stderr)
sys.exit(code)
"""
PLAN = "plan --mapping map.csv --topology topology.yml --update update.yml --slurm-conf slurm.conf --json"


def write_site(folder: Path, size: int, group: str = "grp1") -> None:
    rows = ["FUNCTIONAL_GROUP_NAME,GROUP_NAME,HOSTNAME,ADMIN_MAC,ADMIN_IP"]
    for index in range(size):
        high, low = divmod(index, 250)
        mac, address = f"52:54:00:00:{high:02x}:{low:02x}", f"127.1.{high}.{low + 1}"
        rows.append(f"slurm_node_x86_64,{group.format(index)},n{index:05},{mac},{address}")
    units = {
        f"SU{first // UNIT_SIZE}": f"n[{first:05}-{first + UNIT_SIZE - 1:05}]"
        for first in range(0, size, UNIT_SIZE)
    }
    domains = {"east": f"n[00000-{size // 2 - 1:05}]", "west": f"n[{size // 2:05}-{size - 1:05}]"}
    change = {
        side: {"packages": [{"name": "agent", "version": version, "file": f"{version}.rpm"}]}
        for side, version in [("update", "2"), ("rollback", "1")]
    }
    manifest = {"name": "x", "source": "1", "target": "2", "groups": {"slurm_node_x86_64": change}}
    (folder / "map.csv").write_text("\n".join(rows) + "\n")
    (folder / "topology.yml").write_text(documents.dump_yaml({"units": units, "domains": domains}))
    (folder / "update.yml").write_text(documents.dump_yaml(manifest))
    (folder / "slurm.conf").write_text(f"NodeName=n[00000-{size - 1:05}]\nPartitionName=all Nodes=ALL\n")


def write_ordered(folder: Path, size: int) -> None:
    """Each node is an SU, and `order` names them all."""
    write_site(folder, size, group="SU{}")
    order = [f"SU{index}" for index in reversed(range(size))]
    (folder / "topology.yml").write_text(documents.dump_yaml({"order": order}))


def measure(folder: Path, size: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds after the imports, and peak MB."""
    with (folder / "out").open("w+") as out, (folder / "err").open("w+") as err:
        started = time.monotonic()
        child = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *PLAN.split()], cwd=folder, stdout=out, stderr=err
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
    planned = sum(len(unit["nodes"]) for unit in json.loads((folder / "out").read_text()).get("units", []))
    if planned != size:
        sys.exit(f"The plan has {planned} of {size} nodes.")
    return seconds, float((folder / "err").read_text().split()[-1]), usage.ru_maxrss * 1024 / 1e6


def growth(write: Callable[[Path, int], None], sizes: tuple[int, int], noun: str) -> tuple[float, float]:
    """How many times as long the larger site takes, and its peak MB."""
    medians = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            write(Path(name), size)
            runs = [measure(Path(name), size) for _ in range(5)]
        medians.append([statistics.median(column) for column in zip(*runs, strict=True)])
        print("{:>6} {}: {:.2f} s, {:.2f} s of CPU after imports, {:.0f} MB".format(size, noun, *medians[-1]))
    (wall, work, _), (large_wall, large_work, memory) = medians
    print(f"Ratio: {large_wall / wall:.1f}, and {large_work / work:.1f} after imports.")
    return max(large_wall / wall, large_work / work), memory


def main() -> int:
    by_nodes, memory = growth(write_site, SIZES, "nodes")
    by_units, _ = growth(write_ordered, ORDERED_UNITS, "ordered SUs")
    return int(max(by_nodes, by_units) > MOST_RATIO or memory > MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
