"""Each run's events and metrics, in the site's state folder and optionally pushed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...core import events, files, telemetry
from ...core.findings import Finding, errors, exit_code
from ...core.telemetry import Metric
from .run import Run

_GOOD = {
    "reachability": "reachable",
    "profile": "compatible",
    "configuration": "configured",
    "application": "ready",
}


@contextmanager
def recorded(run: Run, command: str) -> Iterator[list[Finding]]:
    """Put the run's findings in the list; a failed push adds a warning to it."""
    findings: list[Finding] = []
    started = time.monotonic()
    files.make_private_folder(run.site.state)
    with telemetry.recording(run.site.state / "events.jsonl") as lines:
        about = {"command": command, "cluster": run.site.cluster.name, "dry_run": run.options.dry_run}
        events.emit("run", f"{command} started", seconds=None, **about)
        yield findings
        for finding in findings:
            fields = finding.to_json()
            events.emit("finding", fields.pop("message"), **fields)
        seconds = time.monotonic() - started
        events.emit("result", f"{command} ended", seconds=seconds, exit_code=exit_code(findings), **about)
    # A file for each command, so that one never hides another's last result.
    name = f"{command}-dry-run" if run.options.dry_run else command
    name += "" if run.site.is_control_plane else f"-{run.admitted.group.name}"
    text = telemetry.write_metrics(
        run.site.state / f"metrics/{name}.prom", _metrics(run, name, findings, seconds)
    )
    findings += telemetry.push(run.site.telemetry, lines, text)


def _metrics(run: Run, command: str, findings: list[Finding], seconds: float) -> Iterator[Metric]:
    def metric(name: str, help: str, value: float, **labels: str) -> Metric:
        return Metric(
            f"omnia_guest_{name}",
            help,
            value,
            {"cluster": run.site.cluster.name, "command": command, **labels},
        )

    yield metric("exit_code", "The last run's exit code.", exit_code(findings))
    yield metric("run_seconds", "How long the last run took.", seconds)
    yield metric("run_timestamp_seconds", "When the last run ended.", time.time())
    yield metric("changes", "Changes that the last run made.", len(run.report.changes))
    blamed = [(str(each.stage), str(each.owner)) for each in errors(findings)]
    for stage, owner in sorted(set(blamed)):
        yield metric(
            "errors", "Errors, by stage and owner.", blamed.count((stage, owner)), stage=stage, owner=owner
        )
    for node in run.report.nodes.values():
        for aspect, good in _GOOD.items():
            if (state := getattr(node, aspect)) != "unknown":
                help = "1 if the node is in good state; absent if that is unknown."
                yield metric("node_ok", help, state == good, node=node.hostname, state=aspect)
    for guest in run.guests:
        for name, end in guest.kubernetes.expiries.items():
            labels = {"node": guest.hostname, "certificate": name}
            yield metric("certificate_expiry_timestamp_seconds", "When it ends.", end.timestamp(), **labels)
