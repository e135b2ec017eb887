"""Work out, from the nodes and the cluster alone, what is left to do. Changes nothing."""

from dataclasses import dataclass, field

from ...core import wait
from ...core.findings import Failure, Finding, Owner, Stage
from ..guest import Guest, at_once
from ..kube import EtcdMember
from ..run import Run

_RESTORE = "Have the nodes' owner bring them back, or restore the cluster from an etcd snapshot."


@dataclass(frozen=True)
class Plan:
    pilot: Guest  # the node through which we talk to the cluster
    found: bool = False  # the pilot has yet to start the cluster
    joiners: list[Guest] = field(default_factory=list)
    replaced: list[Guest] = field(default_factory=list)  # joiners whose earlier self is still a member
    learners: list[EtcdMember] = field(default_factory=list)  # left by a join that never ended

    def settled(self, guests: list[Guest]) -> list[Guest]:
        return [guest for guest in guests if guest not in self.joiners]


async def decide(run: Run) -> Plan | None:
    """None when the nodes are configured but no API server answers: that is for readiness to explain."""
    members = [guest for guest in run.guests if guest.joined]
    joiners = [guest for guest in run.guests if not guest.joined]
    if not members:
        founder = _founder(run)
        return Plan(founder, True, [guest for guest in joiners if guest is not founder])
    if all(guest.configured for guest in run.guests):
        if not (pilot := await _sound_pilot(members)):
            return None
    else:
        pilot = await wait.until_async(lambda: _sound_pilot(members), timeout=run.pace.recheck, interval=1)
    if not pilot:
        message = f"etcd and the API are not ready on {_names(members)}: the quorum may be lost."
        raise Failure(Finding(Stage.APPLICATION, f"{message} Nothing was changed.", _RESTORE, field="quorum"))

    etcd = await pilot.etcd.members()
    addresses = {guest.address for guest in run.guests}
    learners = [each for each in etcd if each.learner and (each.address in addresses or not each.name)]
    voters = {each.address for each in etcd if not each.learner}
    if strangers := sorted(voters - addresses):
        message = (
            f"etcd has members that the site does not list: {', '.join(strangers)}. Nothing was changed."
        )
        fix = "List every control-plane node in the site: `configure` never shrinks a cluster."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="etcd_members", found=strangers))
    replaced = [
        guest
        for guest in joiners
        if not guest.kubernetes.ever_started
        and (guest.address in voters or await pilot.api.get(f"/api/v1/nodes/{guest.name}"))
    ]
    _require_consent(run, replaced)
    if joiners:
        await _require_quorum(run, members, len(voters))
    return Plan(pilot, False, joiners, replaced, learners)


async def find_pilot(guests: list[Guest]) -> Guest | None:
    """The first guest whose API server is ready."""
    answers = await at_once(guest.api.readyz() for guest in guests)
    return next((guest for guest, answer in zip(guests, answers, strict=True) if answer.ok), None)


async def _sound_pilot(guests: list[Guest]) -> Guest | None:
    """An API server goes on calling itself ready for a while after its etcd has stopped."""
    sick = await _sick(guests)
    return await find_pilot([guest for guest in guests if guest not in sick])


async def _sick(guests: list[Guest]) -> list[Guest]:
    answers = await at_once(guest.etcd.health() for guest in guests)
    return [guest for guest, answer in zip(guests, answers, strict=True) if not answer.ok]


def _founder(run: Run) -> Guest:
    claims = {guest: guest.claim for guest in run.guests if guest.claim}
    founders = [guest for guest, claim in claims.items() if claim.founder]
    if run.options.replace:
        why = "--replace needs a running cluster, and no node belongs to one"
    elif len(founders) > 1 or len(claims) > len(founders):
        why = f"{_names(list(claims))} began on a cluster that no node of the site now runs"
    else:
        return founders[0] if founders else run.guests[0]
    fix = f"{_RESTORE} To start again, have all the VMs re-created, and leave out --replace."
    raise Failure(_refusal(f"{why}. No second cluster was started.", fix, "cluster"))


def _require_consent(run: Run, replaced: list[Guest]) -> None:
    named = {name.lower() for name in run.options.replace}
    asked = [guest for guest in run.guests if named & {guest.hostname, guest.address}]
    for guest in asked:
        if guest.joined:
            message = "It still holds its place in the cluster, so there is nothing to replace."
            fix = "To replace it, have its owner re-create the VM first."
            run.report.warn(Stage.CONFIGURATION, message, fix, node=guest.hostname, field="replace")
    message = "The cluster knows this node, but its disk is new: the VM was re-created. Nothing was changed."
    if unasked := [guest.hostname for guest in replaced if guest not in asked]:
        fix = "If that was meant, run `omnia-guest configure --replace {}`."
        raise Failure(*(_refusal(message, fix.format(name), "replace", name) for name in unasked))


async def _require_quorum(run: Run, members: list[Guest], voters: int) -> None:
    """etcd admits a member only while all that stay are healthy, so see to that before removing any."""
    sick: list[Guest] = []

    async def all_healthy() -> bool:
        sick[:] = await _sick(members)
        return not sick

    if not await wait.until_async(all_healthy, timeout=run.pace.recheck, interval=1):  # as after an election
        message = (
            f"etcd is unhealthy on {_names(sick)}, which leaves {len(members) - len(sick)} of {voters} "
            "members. Changing its membership now would risk the quorum. Nothing was changed."
        )
        fix = "Mend those members first; `omnia-guest status` shows what is wrong."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="quorum"))


def _refusal(message: str, fix: str, about: str, node: str | None = None) -> Finding:
    return Finding(
        Stage.CONFIGURATION, message, fix, node=node, field=about, owner=Owner.CLUSTER_ADMINISTRATOR
    )


def _names(guests: list[Guest]) -> str:
    return ", ".join(guest.hostname for guest in guests)
