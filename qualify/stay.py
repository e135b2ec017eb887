"""A cluster for a person to explore: a lab whose owner stays in the background until `lab down`."""

import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core import documents, events, files, process, wait
from ..core.findings import Failure, Finding, Stage
from ..evidence.trust import Trust, load_trust
from ..inventory.site import Node
from . import enclosure, journal, labs, provider, records, run, session, suites, visit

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
                wait.until(lambda: owner.poll() is not None, timeout=visit.DOWN_SECONDS, interval=0.1)
            relay.close("done" if "kept" in heard else "failed")
    if "kept" not in heard:
        raise _failure(workdir)
    return list(visit.spot(lab, None).site.nodes)


def _stop(pid_file: Path, alive: bool) -> None:
    if alive and wait.until(pid_file.exists, timeout=visit.DOWN_SECONDS, interval=0.1):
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
        with events.listening(journal.writer(workdir / "owner.jsonl")):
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
