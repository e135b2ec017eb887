"""The one way to say what is wrong: which field, on which node, whose job it is, and the fix."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Owner(StrEnum):
    CLUSTER_ADMINISTRATOR = "cluster-administrator"
    RELEASE_ENGINEER = "release-engineer"
    VIRTUALIZATION_OWNER = "virtualization-owner"
    OMNIA = "omnia"
    PRODUCT_OWNER = "product-owner"
    APPLIANCE_OWNER = "appliance-owner"
    OPERATOR = "operator"


class Stage(StrEnum):
    """Where a run stopped. The order is that of the exit codes, from 1."""

    INTERNAL = "internal"
    INPUT = "input"
    ARTIFACT = "artifact"
    PROFILE = "profile"
    REACHABILITY = "reachability"
    CONFIGURATION = "configuration"
    APPLICATION = "application"
    SCOPE = "scope"
    PROVIDER = "provider"
    ROLLOUT = "rollout"

    @property
    def exit_code(self) -> int:
        return list(Stage).index(self) + 1


USUAL_OWNER = {
    Stage.INTERNAL: Owner.OMNIA,
    Stage.INPUT: Owner.CLUSTER_ADMINISTRATOR,
    Stage.ARTIFACT: Owner.RELEASE_ENGINEER,
    Stage.PROFILE: Owner.VIRTUALIZATION_OWNER,
    Stage.REACHABILITY: Owner.VIRTUALIZATION_OWNER,
    Stage.CONFIGURATION: Owner.OMNIA,
    Stage.APPLICATION: Owner.CLUSTER_ADMINISTRATOR,
    Stage.SCOPE: Owner.PRODUCT_OWNER,
    Stage.PROVIDER: Owner.VIRTUALIZATION_OWNER,
    Stage.ROLLOUT: Owner.OPERATOR,
}
_users = [USUAL_OWNER[Stage.INPUT]]  # not a context variable: threads make findings too


def user() -> Owner:
    """Who runs this command, and so owns what was typed or written for it."""
    return _users[-1]


@contextmanager
def run_by(owner: Owner) -> Iterator[None]:
    _users.append(owner)
    try:
        yield
    finally:
        _users.pop()


@dataclass(frozen=True)
class Consequence:
    """A failure that another finding accounts for."""

    node: str | None
    field: str | None
    message: str


@dataclass(frozen=True)
class Finding:
    stage: Stage
    message: str
    fix: str
    severity: Severity = Severity.ERROR
    node: str | None = None
    field: str | None = None
    expected: Any = None
    found: Any = None
    owner: Owner | None = None  # when left out: the user for input, or else the stage's usual owner
    file: str | None = None
    line: int | None = None
    column: int | str | None = None  # a number, or a table's column name
    cause: str | None = None  # for a failure that was looked into: the rule that matched, or "unknown"
    consequences: tuple[Consequence, ...] = ()

    def __post_init__(self) -> None:
        if self.owner is None:
            object.__setattr__(
                self, "owner", user() if self.stage == Stage.INPUT else USUAL_OWNER[self.stage]
            )

    @property
    def place(self) -> str:
        """`file:line:column`, as far as it is known."""
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)

    def as_warning(self) -> "Finding":
        return replace(self, severity=Severity.WARNING)

    def to_json(self) -> dict[str, Any]:
        left_out = () if self.cause else ("cause", "consequences")
        return {key: value for key, value in asdict(self).items() if key not in left_out}


class Failure(Exception):
    """Work stopped for these findings. `data` holds further keys for the command's JSON object."""

    def __init__(self, *findings: Finding, data: Mapping[str, Any] | None = None) -> None:
        super().__init__("; ".join(finding.message for finding in errors(findings)))
        self.findings = list(findings)
        self.data = dict(data or {})


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def raise_on_errors(findings: Iterable[Finding], data: Mapping[str, Any] | None = None) -> list[Finding]:
    """Stop with all the findings if one is an error; otherwise return the warnings."""
    found = list(findings)
    if errors(found):
        raise Failure(*found, data=data)
    return found


def exit_code(findings: Iterable[Finding]) -> int:
    """The code of the first error's stage, so put the error that matters most first."""
    return next((finding.stage.exit_code for finding in errors(findings)), 0)
