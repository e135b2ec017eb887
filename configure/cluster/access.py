"""Which guests an operation may use. Many operations matter most when some node is down."""

from collections.abc import Callable

from ...core.findings import Failure, Finding, Stage
from ..checks import session
from ..guests.guest import Guest
from ..guests.run import Run
from .decide import find_pilot


def excuse(run: Run, when: Callable[[Finding], bool]) -> None:
    run.report.excuse_errors(when)


def members(run: Run) -> list[Guest]:
    """The cluster's nodes that we reached; without one, the work cannot go on."""
    found = session.members(run)
    if not found:
        run.stop_on_errors()
        message = "No node of the site belongs to a cluster."
        raise Failure(Finding(Stage.CONFIGURATION, message, "Run `omnia-guest configure`.", field="cluster"))
    return found


def any_members(run: Run) -> list[Guest]:
    """For work that one node can do. A site that contradicts the cluster still stops it."""
    found = members(run)
    excuse(run, lambda finding: finding.stage is not Stage.INPUT)
    run.stop_on_errors()
    return found


async def pilot(guests: list[Guest]) -> Guest:
    if found := await find_pilot(guests):
        return found
    message = f"No API server answers on {', '.join(guest.hostname for guest in guests)}."
    raise Failure(Finding(Stage.APPLICATION, message, "`omnia-guest status` shows why.", field="readyz"))
