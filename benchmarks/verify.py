"""Time `omnia-guest verify` against `sha256sum -c` on one release. `make bench-verify` runs this."""

import argparse
import os
import resource
import shlex
import statistics
import sys
import time
from pathlib import Path

from omnia_guest.core import process
from omnia_guest.core.findings import Stage
from omnia_guest.evidence import layout

TARGET = 1.3


def timed(argv: process.Argv, folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    process.run(argv, stage=Stage.ARTIFACT, timeout=1800, cwd=folder)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, default=Path("dist/latest"))
    parser.add_argument("--key", type=Path, default=Path(".keys/release.pub"))
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--sha256sum", default="sha256sum", help="another build of it, as a command")
    options = parser.parse_args()
    if not (options.release / layout.CHECKSUMS).is_file():
        parser.error(f"there is no release at {options.release}: run `make release`, or give --release")
    ours = Path(sys.executable).with_name("omnia-guest")
    commands: dict[str, process.Argv] = {
        "sha256sum": [*shlex.split(options.sha256sum), "-c", layout.CHECKSUMS],
        "verify": [ours, "verify", ".", "--key", options.key.absolute()],
    }
    # Taken in turns, so that a change of load hits both. The first round only fills the page cache.
    rounds = [[timed(argv, options.release) for argv in commands.values()] for _ in range(options.runs + 1)][
        1:
    ]
    size = sum((options.release / name).stat().st_size for name in layout.file_names(options.release))
    print(f"{size / 1e6:,.0f} MB, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, {options.runs} runs")
    medians = []
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        clock, cpu = zip(*runs, strict=True)
        medians.append(statistics.median(clock))
        spread = f"{min(clock):.2f} to {max(clock):.2f}"
        print(f"{name:10} median {medians[-1]:.2f} s ({spread}), CPU {statistics.median(cpu):.2f} s")
    ratio = medians[1] / medians[0]
    print(f"verify takes {ratio:.2f} times as long; the target is at most {TARGET}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
