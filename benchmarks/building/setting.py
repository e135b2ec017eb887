"""What all the measurements of one run share."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from omnia_guest.builder.inputs import Inputs
from omnia_guest.core import process
from omnia_guest.core.findings import Stage

Figures = dict[str, float]


@dataclass(frozen=True)
class Setting:
    work: Path
    inputs: Inputs

    @property
    def lock(self) -> Path:
        return self.work / "lock.json"

    @property
    def packages(self) -> list[str]:
        return sorted({name for element in self.inputs.bundled for name in element.packages()})

    def run(self, name: str, argv: process.Argv, env: Mapping[str, str] | None = None) -> float:
        """Seconds that a command takes. Its output goes to NAME.log."""
        log = self.work / f"{name}.log"
        tied = [*process.TIED, *argv]
        return timed(lambda: process.run(tied, stage=Stage.ARTIFACT, timeout=3600, env=env, log=log))


def timed(work: Callable[[], object]) -> float:
    os.sync()  # so that it does not pay for what came before
    started = time.monotonic()
    work()
    return time.monotonic() - started
