"""Measure every part in turns, and print the table. Logs and figures.json stay in the work folder.

It exits with 1 if a part fails or a target is missed.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from omnia_guest.builder import candidate, contents, debian, inputs
from omnia_guest.builder.hardening import packages
from omnia_guest.builder.image import host
from omnia_guest.builder.sources import conda
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.builder.store import cache, tree
from omnia_guest.cli.common import progress
from omnia_guest.core import events, files, paths
from omnia_guest.core.findings import Failure

from .. import turns
from . import boot, mirror, ours, peers, startup, targets
from .setting import Figures, Setting

PARTS = ("ours", "mkosi", "baseline", "boot", "plain-boot", "help")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="on an earlier run's disks")
    turns.add_rounds(parser)
    arguments = parser.parse_args()
    host.require_ability()
    with progress.shown():
        setting = _prepare(arguments.work.absolute())
        figures, failed = _measure(setting, arguments.only, arguments.rounds)
    files.write_json(setting.work / "figures.json", figures)
    return turns.report(targets.TARGETS, figures) or int(bool(failed))


def _prepare(work: Path) -> Setting:
    with events.step("Download"):
        setting = Setting(work, inputs.settle(BuildSettings()))
        lock = setting.inputs.lock
        # An offline build scans the hardening only if its lock names the scanner.
        scanner = packages.choose(lock, BuildSettings(), cache.Stages(work / "scanner"))
        debian.fetch(scanner, BuildSettings())
        candidate.write_lock(lock.model_copy(update={"hardening": scanner}), work)
        for package in (*lock.conda, *contents.tools()):
            conda.fetch(package)
    return setting


def _measure(setting: Setting, chosen: list[str], rounds: int) -> tuple[turns.Rounds, set[str]]:
    work, lock = setting.work, setting.inputs.lock
    # A kept index must be of the same moment as the lock.
    mirrors = paths.cache_dir() / "bench-mirror"
    kept = mirrors / tree.digest(lock.model_dump()["debian"])[:16]
    for old in set(mirrors.glob("*")) - {kept}:
        shutil.rmtree(old)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the first round")
    failed: set[str] = set()
    with mirror.serving(kept, debian.mirrors(BuildSettings()), lock) as local:
        parts: dict[str, Callable[[], Figures]] = {
            "ours": lambda: ours.measure(setting),
            "baseline": lambda: peers.diskimage_builder(setting, local),
            "mkosi": lambda: peers.mkosi(setting, local),
            "boot": lambda: boot.measure("boot", ours.qcow2(setting), work / "boot"),
            "plain-boot": lambda: boot.measure("plain boot", peers.plain_guest(setting), work / "plain"),
            "help": startup.measure,
        }

        def part(name: str) -> Figures:
            try:
                with events.step(name):
                    return {} if name in failed else parts[name]()
            except (Failure, OSError, RuntimeError, StopIteration) as error:  # the other parts still count
                print(f"{name} failed: {error!r}", file=sys.stderr)
                failed.add(name)
                return {}

        return turns.in_turns(rounds, [partial(part, name) for name in chosen]), failed


if __name__ == "__main__":
    sys.exit(main())
