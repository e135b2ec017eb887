"""Time `make release` against that of the first release, after set-up and with no stage cached.

Run it with `make bench-release`. Both sides emulate: the first release trusts any /dev/kvm that opens.
"""

import argparse
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

from omnia_guest.core import paths, process
from omnia_guest.core.findings import Stage

from tests.compatibility.released import RELEASED, ROOT

from . import turns

TARGET = turns.Target(f"make release / {RELEASED}", "today", [RELEASED], 0.7)
# Never /dev/null: installing packages sets the mode of that path.
_NO_KVM = ["unshare", "--mount", "sh", "-ec", '[ ! -e /dev/kvm ] || mount --bind "$0" /dev/kvm; exec "$@"']


def _prepare(home: Path, commit: str) -> None:
    shutil.rmtree(home, ignore_errors=True)
    (home / "cache/guestfs").mkdir(parents=True)
    (home / "no-kvm").touch()
    for name in ("pool", "apt"):
        (paths.cache_dir() / name).mkdir(parents=True, exist_ok=True)
        (home / "cache" / name).symlink_to(paths.cache_dir() / name)
    _run(home, "git", "clone", "--quiet", "--no-checkout", ROOT, home / "source")
    _run(home, "git", "-C", "source", "checkout", "--quiet", commit)
    # This does the set-up, the downloads and guestfs's appliance, none of which is to be timed.
    _run(home, "make", "-C", "source", "setup")
    _run(home, "source/.venv/bin/omnia-release", "build", "--out", "candidate")
    shutil.rmtree(home / "candidate")


def _release(home: Path) -> dict[str, float]:
    for folder in ("cache/stages", "source/dist"):
        shutil.rmtree(home / folder, ignore_errors=True)
    os.sync()
    started = time.monotonic()
    _run(home, "make", "-C", "source", "release")
    return {home.name: time.monotonic() - started}


def _run(home: Path, *argv: str | Path) -> None:
    env = {"OMNIA_GUEST_CACHE": str(home / "cache"), "OMNIA_GUEST_STATE": str(home / "state")}
    words = [*process.TIED, *_NO_KVM, home / "no-kvm", *argv]
    process.run(words, stage=Stage.ARTIFACT, timeout=7200, env=env, cwd=home, log=home / "make.log")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-release", description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/bench-release"))
    turns.add_rounds(parser)
    arguments = parser.parse_args()
    head = process.run(["git", "-C", ROOT, "rev-parse", "HEAD"], stage=Stage.INPUT, timeout=60).stdout.strip()
    homes = {arguments.work.absolute() / name: at for name, at in ((RELEASED, RELEASED), ("today", head))}
    for home, commit in homes.items():
        _prepare(home, commit)
    return turns.report(
        [TARGET], turns.in_turns(arguments.rounds, [partial(_release, each) for each in homes])
    )


if __name__ == "__main__":
    sys.exit(main())
