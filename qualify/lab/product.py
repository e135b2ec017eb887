"""Run the real `omnia-guest` command, as a process that cannot reach the hypervisor."""

import json
import signal
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core import files, process
from ...core.findings import Stage
from . import enclosure, labs
from .host_faults import HostFault
from .plan import Plan

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # bubblewrap itself, or what it ran


@dataclass(frozen=True)
class Reply:
    command: str
    code: int
    body: dict[str, Any]

    @property
    def errors(self) -> list[dict[str, Any]]:
        return [finding for finding in self.body.get("findings", []) if finding["severity"] == "error"]

    def node(self, hostname: str) -> dict[str, Any]:
        return next((node for node in self.body.get("nodes", []) if node["hostname"] == hostname), {})

    def __str__(self) -> str:
        said = [f"{each['node'] or 'all'}: {each['field']}: {each['message']}" for each in self.errors]
        return "\n".join([f"`omnia-guest {self.command}` exited with {self.code}", *said])


@dataclass(frozen=True)
class Product:
    plan: Plan
    home: Path  # holds site.yml, and is all that the product can write
    logs: Path

    def on_site(self, command: str, seconds: float, *more: str) -> Reply:
        site: enclosure.Words = ["--site", self.home / "site.yml", "--candidate", self.plan.candidate]
        return self.run(command, *site, "--allow-development", *more, seconds=seconds)

    def run(self, command: str, *arguments: str | Path, seconds: float) -> Reply:
        self.logs.mkdir(parents=True, exist_ok=True)
        log = self.logs / f"{len(list(self.logs.glob('*.log'))) + 1:02}-{command}.log"
        program = Path(sysconfig.get_path("scripts"), "omnia-guest")
        # Progress reaches the log as it happens, and the one JSON object comes back alone.
        words = [
            "sh",
            "-c",
            'exec "$@" 2>>"$0"',
            log,
            *self.confined([program, command, *arguments, "--json"]),
        ]
        ran = process.run(words, stage=Stage.CONFIGURATION, timeout=self.plan.patience(seconds), check=False)
        files.write(log.with_suffix(".json"), ran.stdout)
        try:
            return Reply(command, ran.returncode, dict(json.loads(ran.stdout)))
        except (ValueError, TypeError):
            if ran.returncode in _KILLED:
                fix = "Check the host's free memory and its kernel log; then run again."
                raise HostFault(f"`omnia-guest {command}` was killed", fix) from None
            if (said := process.tail(log)).startswith("bwrap: "):
                raise HostFault(said) from None
            raise AssertionError(f"`omnia-guest {command}` printed no JSON object:\n{said}") from None

    def confined(self, argv: Sequence[str | Path], *readable_too: Path) -> enclosure.Words:
        plan = self.plan
        hidden = [Path("/run"), labs.home(), plan.folder, *plan.hidden]
        readable = [plan.candidate, plan.trust.parent, plan.workdir, *readable_too]
        return [*enclosure.around_product(home=self.home, hidden=hidden, readable=readable), *argv]
