"""A rollout's summary as Prometheus metrics."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ..core import telemetry
from ..core.telemetry import Metric
from .status import PHASES, Summary

ROLLBACKS = ("none", "running", "paused", "failed", "done")


def write(path: Path, summary: Summary) -> str:
    return telemetry.write_metrics(path, _metrics(summary) if summary["rollout"] else [])


def text(summary: Summary) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder, "text"), summary)


def _metrics(found: Summary) -> Iterator[Metric]:
    def metric(name: str, help: str, value: float, /, **labels: str) -> Metric:
        return Metric(f"omnia_rollout_{name}", help, value, {"update": found["rollout"]["name"], **labels})

    yield metric("timestamp_seconds", "When these metrics were written.", time.time())
    for name in (name for name in ("oim", "compute") if found[name]):
        part = found[name]
        for phase in PHASES[:-1]:
            yield metric("phase", "1 for the part's phase.", part["phase"] == phase, part=name, phase=phase)
        for state in ROLLBACKS:
            yield metric(
                "rollback",
                "1 for the part's rollback state.",
                part["rollback"] == state,
                part=name,
                state=state,
            )
        if part["step"]:
            yield metric(
                "step", "The step in hand.", 1, part=name, step=part["step"], subject=part["current"] or ""
            )
        if stop := part["failure"]:
            yield metric(
                "failure",
                "The failure point.",
                1,
                part=name,
                step=stop["step"],
                subject=stop["subject"] or "",
            )
    yield metric("accepted", "1 once the rollout is accepted.", found["phase"] == "accepted")
    if compute := found["compute"]:
        for state in ("done", "pending", "rolled_back", "rollback_failed"):
            yield metric("units", "SUs, by state.", len(compute[state]), state=state)
        yield metric("nodes_left_out", "Nodes that were excluded or failed.", len(compute["left_out"]))
        yield metric("ready", "0 while a readiness gate holds the rollout.", compute["ready"])
    if oim := found["oim"]:
        for host, version in oim["versions"].items():
            yield metric("oim_version", "Each host's version, as last seen.", 1, host=host, version=version)
            yield metric("oim_active", "1 for the active host.", host == oim["active"], host=host)
            yield metric(
                "oim_validated", "1 once the host has passed as passive.", host in oim["validated"], host=host
            )
        yield metric("oim_switches", "Planned role transitions that succeeded.", oim["switches"])
        yield metric("oim_converged", "1 when both hosts run the target version.", oim["converged"])
