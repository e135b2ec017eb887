"""Where a rollout stands: as JSON, as findings, and as Prometheus metrics."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core import telemetry
from ...core.findings import Finding, Severity, Stage
from ...core.telemetry import Metric
from ...inventory.places import capped
from ..machines.common import Stop
from ..machines.compute import Compute
from ..machines.oim import Oim
from ..update.values import fold
from .journal import Rollout

Summary = dict[str, Any]
PHASES = ("running", "interrupted", "paused", "complete", "rolled-back", "accepted")


def title(state: Compute | Oim) -> str:
    back = (state.heading if isinstance(state, Compute) else state.goal) == "source"
    subject = state.subject or ("compute" if isinstance(state, Compute) else "OIM")
    return f"{subject}: {state.step}{' (rollback)' if back else ''}"


def summary(rollout: Rollout, *, running: bool) -> Summary:
    """`running` says whether a run holds the lock. If none does, a running part was killed."""
    parts = {"oim": _oim(rollout, running), "compute": _compute(rollout, running)}
    phase = min((part["phase"] for part in parts.values() if part), key=PHASES.index)
    return {
        "rollout": {
            **rollout.model_dump(
                mode="json", include={"id", "name", "source", "target", "started", "accepted"}
            ),
            **{"manifest_sha256": rollout.manifest_sha256, "consents": rollout.consents},
        },
        "phase": "accepted" if rollout.accepted else phase,
        **parts,
    }


def brief(found: Summary) -> Summary:
    """For an event: counts in place of the lists that grow with the cluster."""
    compute = found["compute"] and {
        k: len(v) if isinstance(v, list | dict) and "failure" not in k else v
        for k, v in found["compute"].items()
    }
    return {
        "rollout": found["rollout"]["id"],
        "phase": found["phase"],
        "oim": found["oim"],
        "compute": compute,
    }


def findings(state: Compute | Oim) -> list[Finding]:
    """Why the run paused. The first finding says where things stand and what to do."""
    found = []
    if state.stops:
        message, fix = _compute_verdict(state) if isinstance(state, Compute) else _oim_verdict(state)
        found = [Finding(Stage.ROLLOUT, message, fix, field=state.stops[-1].step)]
        found += [problem.finding() for stop in state.stops for problem in stop.problems]
    if isinstance(state, Compute) and state.left_out:
        message = f"Left out of the rollout, and drained from their SU's turn on: {fold(state.left_out)}."
        fix = "Once one is mended: omnia-rollout compute resume --unit SU --include NODE."
        found.append(Finding(Stage.ROLLOUT, message, fix, Severity.WARNING))
    return capped(found)


def _common(state: Compute | Oim, running: bool) -> Summary:
    ended = state.status in ("complete", "rolled-back") or (
        isinstance(state, Compute) and not state.queue and state.goal == "source"
    )
    return {
        "phase": "interrupted" if state.status == "running" and not running else state.status,
        "goal": state.goal,
        "step": None if ended else state.step,
        "current": None if ended else state.subject,
        "failure": _stop(state.failure),
    }


def _stop(stop: Stop | None) -> Summary | None:
    return stop.model_dump(mode="json") if stop else None


def _compute(rollout: Rollout, running: bool) -> Summary | None:
    if not (state := rollout.compute):
        return None
    if state.named("rollback-failed"):
        rollback = "failed"
    elif state.queue and state.heading == "source":
        rollback = "running" if state.status == "running" and running else "paused"
    else:
        rollback = "done" if state.named("rolled-back") else "none"

    def units(status: str) -> list[str]:
        return [unit.name for unit in rollout.plan if state.units[unit.name] == status]

    return _common(state, running) | {
        **{
            name.replace("-", "_"): units(name)
            for name in ("done", "pending", "rolled-back", "rollback-failed")
        },
        "drained": state.unit if state.holding else None,
        "ready": not any(stop.step in ("gate", "recheck") for stop in state.stops),
        "rollback": rollback,
        "rollback_failure": _stop(state.rollback_failure),
        "left_out": state.left_out,
        "new_host_keys": list(state.host_keys),
    }


def _oim(rollout: Rollout, running: bool) -> Summary | None:
    if not (state := rollout.oim):
        return None
    rollback = {"running": "running" if running else "paused", "paused": "failed", "rolled-back": "done"}
    return _common(state, running) | {
        **state.model_dump(
            include={"active", "versions", "validated", "unsound", "switches", "state_version"}
        ),
        "converged": list(state.versions.values()) == [rollout.target] * 2 and not state.unsound,
        "rollback": rollback[state.status] if state.goal == "source" else "none",
    }


def _compute_verdict(state: Compute) -> tuple[str, str]:
    stop, unit = state.stops[-1], state.unit
    resume = "Mend the cause, then run `omnia-rollout compute resume`."
    if state.named("rollback-failed"):
        return (
            f"The rollback of {unit} failed at {stop.step}. It stays drained, and the rollout is paused.",
            resume,
        )
    if state.holding:
        return (
            f"Paused at {stop.step}: {unit} stays drained.",
            f"{resume} `compute rollback` returns it to service.",
        )
    if stop.step in ("gate", "finish"):
        return (
            f"Paused at {stop.step}{f' of {unit}, which is untouched and in service' if unit else ''}.",
            resume,
        )
    return (
        f"{unit} failed at {stop.step}. It is rolled back and in service; later SUs are untouched.",
        resume,
    )


def _oim_verdict(state: Oim) -> tuple[str, str]:
    stop = state.stops[-1]
    message = f"The OIM {'upgrade' if state.goal == 'target' else 'rollback'} is paused at {stop.step}"
    message += f" of {stop.subject}" if stop.subject else ""
    message += f". Last seen active: {state.active or 'neither host'}."
    if barred := [host for host in (*state.unsound, state.barred) if host and host != state.active]:
        message += f" {barred[0]} is barred from the active role, so there is no failover for now."
    return message, "Mend the cause, then run `omnia-rollout oim resume`, or `oim rollback`."


ROLLBACKS = ("none", "running", "paused", "failed", "done")


def write_metrics(path: Path, summary: Summary) -> str:
    return telemetry.write_metrics(path, _metrics(summary) if summary["rollout"] else [])


def metrics_text(summary: Summary) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return write_metrics(Path(folder, "text"), summary)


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
