"""Workers of the Service Kubernetes cluster, as VMs of the same disk."""

from ... import settings
from ...guests.run import Run
from ...settings import drift, refusals
from .. import Group
from . import cluster, phases, readiness


async def _check_guests(run: Run) -> None:
    cluster.require_whole(run)
    await cluster.check_ports(run)
    await refusals.check(run)


GROUP = Group(
    session=cluster.session,
    check_guests=_check_guests,
    mend_checks=settings.set_clocks,
    plan=phases.plan,
    phases=phases.PHASES,
    check_drift=drift.report_hosts,
    check_readiness=readiness.check,
)
