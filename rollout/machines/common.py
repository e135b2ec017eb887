"""What both machines share."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator

from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage, errors
from ...core.secrets import redact

Status = Literal["running", "paused", "complete", "rolled-back"]


class State(Model):
    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Problem(State):
    message: Annotated[str, AfterValidator(redact)]  # it quotes what hosts said, and goes into the journal
    fix: str
    node: str | None = None
    stage: Stage = Stage.ROLLOUT
    pauses: bool = False  # it shows no fault of a host, so nothing is rolled back or left out for it

    def finding(self) -> Finding:
        return Finding(self.stage, self.message, self.fix, node=self.node)


class Stop(State):
    """A failure point."""

    step: str
    subject: str | None = None  # the SU or the OIM host
    problems: list[Problem]


def problems_of(findings: Iterable[Finding]) -> list[Problem]:
    return [
        Problem(
            message=": ".join(filter(None, [each.place if each.line else None, each.message])),
            fix=each.fix,
            node=each.node,
            stage=each.stage,
        )
        for each in errors(findings)
    ]


def refusal(message: str, fix: str, stage: Stage = Stage.INPUT) -> Failure:
    return Failure(Finding(stage, message, fix))
