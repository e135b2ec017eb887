"""Events as JSON Lines and metrics as Prometheus text: files first, then an optional push."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from . import events, files
from .documents import Model
from .findings import Failure, Finding, Severity, Stage
from .secrets import WebUrl, redact, redact_all

PUSH_SECONDS = 10


class Push(Model):
    """Whole URLs, such as VictoriaLogs' `/insert/jsonline` and VictoriaMetrics' Prometheus import."""

    events_url: WebUrl | None = None
    metrics_url: WebUrl | None = None


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


def event_line(event: events.Event) -> str:
    entry = {
        "format": 1,
        "_time": datetime.fromtimestamp(event.time, UTC).isoformat(),
        "_msg": event.message,
        "event": event.kind,
        "step": " / ".join(event.path),
        **({} if event.seconds is None else {"seconds": round(event.seconds, 3)}),
    }
    return json.dumps(redact_all(event.fields | entry), default=str) + "\n"


@contextmanager
def recording(path: Path) -> Iterator[list[str]]:
    """Append each event to `path` as it happens. The list holds this run's lines, for `push`."""
    lines: list[str] = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", buffering=1, encoding="utf-8") as file:

        def keep(event: events.Event) -> None:
            lines.append(event_line(event))
            file.write(lines[-1])

        with events.listening(keep):
            yield lines


def write_metrics(path: Path, metrics: Iterable[Metric]) -> str:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for metric in metrics:
        if metric.name not in gauges:
            gauges[metric.name] = Gauge(metric.name, metric.help, list(metric.labels), registry=registry)
        gauge = gauges[metric.name]
        (gauge.labels(**metric.labels) if metric.labels else gauge).set(metric.value)
    text = redact(generate_latest(registry).decode())
    files.write(path, text)
    return text


def push(targets: Push, event_lines: Iterable[str], metrics: str) -> list[Finding]:
    """A failed push is only a warning: the receivers often run on the very cluster being changed."""
    posts = [
        (targets.events_url, "application/stream+json", "".join(event_lines)),
        (targets.metrics_url, "text/plain; version=0.0.4", metrics),
    ]
    warnings = []
    for url, content_type, body in posts:
        if url and body and (reason := _post(url, content_type, body)):
            message = f"Telemetry was not pushed to {url.host}: {reason.rstrip('.')}."
            fix = "Check the URL and the receiver. The local files are complete."
            warnings.append(Finding(Stage.INPUT, message, fix, Severity.WARNING, field="telemetry"))
    return warnings


def _post(url: WebUrl, content_type: str, body: str) -> str | None:
    """Why it failed, if it did."""
    from . import network  # slow to import, and most sites push nothing

    options = {"data": body.encode(), "headers": {"Content-Type": content_type}, "timeout": PUSH_SECONDS}
    try:
        with network.request("POST", url, ca=None, stream=True, **options) as response:
            return None if response.status_code < 300 else network.answer(response)
    except (OSError, Failure) as error:
        return str(error)
