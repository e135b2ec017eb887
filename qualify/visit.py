"""A person's way into a running lab, and the way to end one."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core import wait
from ..core.findings import Failure, Finding, Stage
from ..inventory.load import load_site
from ..inventory.site import Node, Site
from . import console, labs, session, site
from .labs import Lab

DOWN_SECONDS = 120


@dataclass(frozen=True)
class Spot:
    """One guest of a running lab."""

    lab: Lab
    scenario: str
    site: Site
    node: Node

    def ssh(self, command: list[str]) -> list[str]:
        enter = ["nsenter", f"--target={self.lab.first_process()}", "--net"]
        if os.geteuid():
            enter += ["--user", "--preserve-credentials"]
        return [*enter, *site.ssh_command(self.site, self.node.address), *command]

    def console(self) -> str:
        log = self.lab.folder / "vms" / self.scenario / self.node.hostname / "console.log"
        return console.readable(log.read_bytes())


def find(name: str | None) -> Lab:
    """The lab of that name, or the only one there is."""
    known = labs.existing()
    matching = [lab for lab in known if name in (None, lab.name)]
    if len(matching) == 1:
        return matching[0]
    message = f"There is no lab {name}." if name else f"This host has {len(known) or 'no'} labs."
    names = ", ".join(lab.name for lab in known)
    fix = f"Name one of: {names}." if known else "`omnia-release lab up` starts one."
    raise Failure(Finding(Stage.INPUT, message, fix, field="name"))


def spot(lab: Lab, node: str | None) -> Spot:
    """`node` is a hostname, or SCENARIO/HOSTNAME while several scenarios run; by default the first guest."""
    spots = _spots(lab) if lab.first_process() else {}
    if not spots:
        fix = f"Wait for it to start; or, if it was killed, run `omnia-release lab down {lab.name}`."
        raise Failure(Finding(Stage.PROVIDER, f"The lab {lab.name} has no running guest.", fix))
    for label, each in spots.items():
        if node in (None, label, each.node.hostname):
            return each
    fix = f"Name one of: {', '.join(spots)}."
    raise Failure(Finding(Stage.INPUT, f"The lab {lab.name} has no guest {node}.", fix, field="node"))


def down(lab: Lab) -> None:
    """Ask a living owner to clean up; for a dead one, do it here. Only the lab's own ledger is believed."""
    owner = lab.ledger().owner
    if _holds(owner, lab.folder / "lock"):
        with suppress(ProcessLookupError):
            os.kill(owner, signal.SIGTERM)
        wait.until(lambda: not _holds(owner, lab.folder / "lock"), timeout=DOWN_SECONDS, interval=0.1)
    with labs.guard():
        if lab.folder.exists():
            with lab.owned():
                lab.remove(session.clean)


def _holds(pid: int, lock: Path) -> bool:
    """Whether that process is still the lab's owner, and not a stranger who was given its id."""
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if descriptor.samefile(lock):
                return True
    return False


def _spots(lab: Lab) -> dict[str, Spot]:
    sites = {path.parent.name: load_site(path).site for path in sorted(lab.folder.glob("sites/*/site.yml"))}
    return {
        f"{scenario}/{node.hostname}": Spot(lab, scenario, each, node)
        for scenario, each in sites.items()
        for node in each.nodes
    }
