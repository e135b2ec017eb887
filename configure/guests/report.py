"""What a run found: every check that really ran, and four separate states for each node."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from ...core import events
from ...core.findings import Finding, Owner, Severity, Stage, errors

# The order in which a run meets them: the first error decides the exit code.
_STAGE_ORDER = [Stage.REACHABILITY, Stage.PROFILE, Stage.INPUT, Stage.CONFIGURATION, Stage.APPLICATION]
_STAGE_ORDER += [stage for stage in Stage if stage not in _STAGE_ORDER]


def weight(finding: Finding) -> int:
    return _STAGE_ORDER.index(finding.stage)


@dataclass(frozen=True)
class Check:
    name: str
    node: str | None  # None for the cluster as a whole
    detail: str
    finding: Finding | None = None

    @property
    def passed(self) -> bool:
        return self.finding is None

    @classmethod
    def failed(cls, name: str, finding: Finding) -> "Check":
        return cls(name, finding.node, finding.message, finding)

    def to_json(self) -> dict[str, Any]:
        result = "passed" if self.passed else "failed"
        return {"name": self.name, "node": self.node, "result": result, "detail": self.detail}


def judged(
    stage: Stage, name: str, node: str | None, problem: str | None, detail: str, fix: str, **more: Any
) -> Check:
    """A check that fails with the message `problem`, if there is one, and otherwise passes with `detail`."""
    if not problem:
        return Check(name, node, detail)
    return Check.failed(name, Finding(stage, problem, fix, node=node, field=name, **more))


def refusal(message: str, fix: str, about: str, node: str | None = None) -> Finding:
    """`configure` could go on, but that is for the administrator to decide."""
    owner = Owner.CLUSTER_ADMINISTRATOR
    return Finding(Stage.CONFIGURATION, message, fix, node=node, field=about, owner=owner)


@dataclass
class NodeReport:
    hostname: str
    address: str
    reachability: Literal["reachable", "unreachable", "unknown"] = "unknown"
    profile: Literal["compatible", "incompatible", "unknown"] = "unknown"
    configuration: Literal["configured", "partial", "unconfigured", "foreign", "unknown"] = "unknown"
    application: Literal["ready", "not-ready", "unknown"] = "unknown"
    facts: dict[str, Any] | None = None
    build_id: str | None = None
    boot_id: str | None = None
    holds_vip: bool | None = None
    certificates_expire: str | None = None  # the earliest of them


@dataclass
class Report:
    nodes: dict[str, NodeReport]
    checks: list[Check] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    workers: list[dict[str, Any]] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON object

    def record(self, checks: Iterable[Check]) -> None:
        for check in checks:
            self.checks.append(check)
            events.emit("check", check.name, **check.to_json())

    def warn(self, stage: Stage, message: str, fix: str, **more: Any) -> None:
        self.warnings.append(Finding(stage, message, fix, Severity.WARNING, **more))

    def excuse_errors(self, when: Callable[[Finding], bool] = lambda _: True) -> None:
        """For a command that can do its job in spite of them: the checks stay failed, but only warn."""
        for index, check in enumerate(self.checks):
            if check.finding and check.finding.severity is Severity.ERROR and when(check.finding):
                self.checks[index] = replace(check, finding=check.finding.as_warning())
                if check.finding.as_warning() not in self.warnings:
                    self.warnings.append(check.finding.as_warning())

    @property
    def errors(self) -> list[Finding]:
        """Checks that failed for one cause share its finding."""
        found = errors({id(check.finding): check.finding for check in self.checks if check.finding}.values())
        return sorted(found, key=weight)

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": [asdict(node) for node in self.nodes.values()],
            "checks": [check.to_json() for check in self.checks],
            "changes": self.changes,
            "workers": self.workers,
            **self.more,
        }
