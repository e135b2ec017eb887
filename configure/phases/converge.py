"""The phases in order."""

from ...core import events
from ..guest import at_once
from ..operations import hooks
from ..run import Run
from .connect_pods import add_bridge, add_routes, move_pods
from .decide import Plan
from .finish import finish
from .hold_vip import hold_vip
from .initialise import initialise
from .join import join
from .prepare import prepare
from .remove_stale import remove_stale
from .serve_dns import add_second_server, install_probe


async def converge(run: Run, plan: Plan) -> None:
    await hooks.before_changes(run, plan)
    pilot = plan.pilot
    settled = [guest for guest in run.guests if guest not in plan.joiners]
    if newcomers := [guest for guest in run.guests if not guest.joined]:
        with events.step("Prepare"):
            await at_once(prepare(run, guest) for guest in newcomers)
    if plan.found:
        with events.step("Start the cluster"):
            await initialise(run, pilot)
    await remove_stale(run, plan)
    for guest in settled:
        # Before any join, so that the VIP's holder already speaks to the new nodes.
        await hold_vip(run, guest)
        await add_bridge(run, pilot, guest)
    await install_probe(run, pilot)
    await hooks.before_joins(run, pilot)
    if plan.joiners and not plan.found:
        await add_second_server(run, pilot)
    for guest in plan.joiners:  # one at a time: etcd admits one learner
        with events.step(f"Join {guest.hostname}"):
            await hooks.before_join(run, pilot, guest)
            await join(run, pilot, guest)
            await add_bridge(run, pilot, guest)
            await hold_vip(run, guest)
    await at_once(add_routes(run, pilot, guest) for guest in run.guests)
    await at_once(move_pods(run, pilot, guest) for guest in settled)
    await finish(run, pilot)
    await hooks.after_finish(run, pilot)
