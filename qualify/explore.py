"""A cluster for a person to explore: a lab whose owner stays in the background until `lab down`."""

import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import documents, events, files, process, wait
from ..core.findings import Failure, Finding, Stage
from ..evidence.signing.trust import Trust, load_trust
from ..inventory.load import load_site
from ..inventory.site import Node, Site
from . import run
from .lab import access, console, enclosure, labs, provider, site
from .lab.labs import Lab
from .recording import records
from .runner import again, journal, session
from .scenarios import custom, suites
from .scenarios.scenario import ADMIN_CONF

DOWN_SECONDS = 120


@dataclass(frozen=True)
class Spot:
    """One guest of a running lab."""

    lab: Lab
    scenario: str
    site: Site
    node: Node

    def ssh(self, command: list[str]) -> list[str]:
        return [*self.lab.entering(), *site.ssh_command(self.site, self.node.address), *command]

    def copy_in(self, source: Path, folder: str) -> None:
        """As root, into that folder of the guest."""
        if not source.exists():
            raise Failure(Finding(Stage.INPUT, f"There is no {source}.", "Check the path.", field="source"))
        unpack = shlex.join(
            ["sudo", "sh", "-ec", 'mkdir -p -- "$1"; tar -x --no-same-owner -C "$1"', "sh", folder]
        )
        whole = source.resolve()
        argv = [
            "bash",
            "-o",
            "pipefail",
            "-c",
            'tar -c -C "$1" "./$2" | "${@:3}"',
            "bash",
            whole.parent,
            whole.name,
        ]
        fix = "Check the folder's name, and the guest's free space."
        process.run([*map(str, argv), *self.ssh([unpack])], stage=Stage.REACHABILITY, timeout=3600, fix=fix)

    def check(self, name: str, suite: Path | None) -> again.Answer:
        """One of our checks, or one of that suite as its files are now. No record is written."""
        chosen = custom.load(suite) if suite else custom.Suite("", [])
        scenarios = sorted(chosen.scenarios, key=lambda each: each.name == self.scenario)
        own = {key: check for each in scenarios for key, check in each.own.items()}
        if name not in own and name not in custom.FOLLOWS:
            fix = f"Name one of: {', '.join([*own, *sorted(custom.FOLLOWS)])}. Your own need --suite."
            raise Failure(Finding(Stage.INPUT, f"There is no check {name!r}.", fix, field="check"))
        if len(self.site.nodes) < (least := custom.FEWEST_GUESTS.get(name, 1)):
            fix = "Start a lab with --nodes 3."
            raise Failure(Finding(Stage.INPUT, f"{name} needs at least {least} guests.", fix, field="check"))
        return again.ask(
            self.lab, self.scenario, again.Order(check=name, own=own.get(name)), chosen.contents or {}
        )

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


START_SECONDS = 4 * 3600  # each check has a shorter deadline of its own


class Request(documents.Model):
    """Written and read by one run of one version."""

    candidate: Path
    name: str
    nodes: int
    configure: bool
    settings: dict[str, str]


def up(request: Request, trust: Trust, workdir: Path) -> list[Node]:
    """Returns once the guests are up. If they fail, or the wait is interrupted, the lab is removed."""
    lab = labs.Lab(request.name)
    suites.to_explore(request.nodes, request.configure)  # refuses a bad count before anything starts
    files.write_json(workdir / "request.json", request.model_dump(mode="json"))
    session.write_trust(workdir / "trust" / "trust.yml", trust)
    relay, heard = journal.Relay(workdir / "owner.jsonl"), set[str]()
    # Only the waiting half of setsid is in the process group that ends with this block.
    argv: enclosure.Words = ["setsid", "--fork", "--wait", sys.executable, "-P", "-m", __name__, workdir]
    with (
        events.listening(lambda event: heard.update(event.fields)),
        process.spawn(argv, stage=Stage.PROVIDER, log=workdir / "owner.log") as owner,
    ):

        def settled() -> bool:
            ended = owner.poll() is not None
            relay.catch_up()
            return ended or "kept" in heard

        try:
            wait.until(settled, timeout=START_SECONDS, interval=0.25)
        finally:
            if "kept" not in heard:
                _stop(workdir / "owner.pid", owner.poll() is None)
                wait.until(lambda: owner.poll() is not None, timeout=DOWN_SECONDS, interval=0.1)
            relay.close("done" if "kept" in heard else "failed")
    if "kept" not in heard:
        raise _failure(workdir)
    return list(spot(lab, None).site.nodes)


def from_the_host(request: Request, workdir: Path) -> dict[str, str | None]:
    """Write a site file for a lab that is up, and a kubeconfig if it has a cluster."""
    first = spot(lab := Lab(request.name), None)
    site_file = access.site_file(lab, lab.folder / "sites" / first.scenario, request.candidate.resolve())
    if not request.configure:
        return {"site": str(site_file), "kubeconfig": None}
    ran = process.run(first.ssh([f"sudo cat {ADMIN_CONF}"]), stage=Stage.REACHABILITY, timeout=600)
    port = int((workdir / "port").read_text())
    return {
        "site": str(site_file),
        "kubeconfig": str(access.kubeconfig(lab, ran.stdout, str(first.site.cluster.vip), port)),
    }


def _stop(pid_file: Path, alive: bool) -> None:
    if alive and wait.until(pid_file.exists, timeout=DOWN_SECONDS, interval=0.1):
        with suppress(ProcessLookupError):
            os.kill(int(pid_file.read_text()), signal.SIGTERM)


def _failure(workdir: Path) -> Failure:
    with suppress(OSError):
        said = json.loads((workdir / "findings.json").read_text())
        return Failure(
            *(
                Finding(Stage(each["stage"]), each["message"], each["fix"], field=each["field"])
                for each in said
            )
        )
    log = workdir / "owner.log"
    return provider.fault(
        f"The lab ended.\n{process.tail(log)}", "Run `omnia-release doctor`.", file=str(log)
    )


def _own(workdir: Path) -> None:
    files.write(workdir / "owner.pid", str(os.getpid()))
    request = documents.load_json(workdir / "request.json", Request, stage=Stage.INTERNAL)
    options = session.Options(settings=request.settings, name=request.name, keep="passed")
    trust = load_trust(key=None, trust=workdir / "trust" / "trust.yml")
    try:
        with (
            events.listening(journal.writer(workdir / "owner.jsonl")),
            access.forwarding(Lab(request.name)) as port,
        ):
            files.write(workdir / "port", str(port))
            scenario = suites.to_explore(request.nodes, request.configure)
            ran = session.run(run.verified(request.candidate, trust), trust, [scenario], workdir, options)
        fix = f"The lab was removed. Its consoles and the product's output are in {ran.plan.workdir}."
        found = [replace(each, fix=fix) for each in records.findings(ran.outcomes, ran.plan.workdir)]
    except Failure as failure:
        found = failure.findings
    files.write_json(workdir / "findings.json", [each.to_json() for each in found])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _own(Path(sys.argv[1]))
