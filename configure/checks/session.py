"""How every command begins: connect, gather, and judge the guests."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from ...core import events
from ...inventory.site import Node
from ..guests import gather
from ..guests.guest import Guest
from ..guests.run import Run
from . import validate


@asynccontextmanager
async def session(run: Run, *, lock: bool = False, nodes: Sequence[Node] = ()) -> AsyncIterator[None]:
    """Fill `run.guests` with the nodes that answer, and judge them. Failures are recorded, not raised."""
    nodes = nodes or run.site.nodes
    async with AsyncExitStack() as stack:
        remotes = await gather.connect(run, stack, nodes)  # in no step, which would hide a passphrase prompt
        with events.step("Inspect the guests"):
            if lock and len(remotes) == len(nodes):
                await gather.lock(run, remotes)
            await gather.gather(run, remotes)
            validate.judge_guests(run)
        yield


def members(run: Run) -> list[Guest]:
    """The guests that we reached and that are part of this cluster."""
    states = run.report.nodes
    return [each for each in run.guests if each.joined and states[each.hostname].configuration != "foreign"]
