"""`omnia-guest --help` beside an empty typer program, in turns."""

import statistics
import sys
import time
from pathlib import Path

from omnia_guest.core import process
from omnia_guest.core.findings import Stage

from .setting import Figures

_ROUNDS = 15
_EMPTY = "import typer; app = typer.Typer({}); app.command()(lambda: None); app()"


def measure() -> Figures:
    commands: dict[str, process.Argv] = {
        "help": [Path(sys.executable).with_name("omnia-guest")],
        "typer": [sys.executable, "-c", _EMPTY.format("")],
        "typer without rich": [sys.executable, "-c", _EMPTY.format("rich_markup_mode=None")],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(_ROUNDS):
        for name, argv in commands.items():
            started = time.monotonic()
            process.run([*argv, "--help"], stage=Stage.INTERNAL, timeout=60)
            times[name].append(time.monotonic() - started)
    return {name: statistics.median(each) for name, each in times.items()}
