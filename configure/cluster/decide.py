"""Work out, from the nodes and the cluster alone, what is left to do. What is not async is pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...core import wait
from ...core.findings import Failure, Finding, Severity, Stage, errors, raise_on_errors
from ..guests.guest import Guest, at_once, unhealthy
from ..guests.kube import CONTROL_PLANE_NODES, EtcdMember, Object
from ..guests.report import refusal
from ..guests.run import Run

_RESTORE = "Have the nodes' owner bring them back, or restore the cluster from an etcd snapshot."
HOSTNAME_NOTE = "omnia-guest/hostname"  # an annotation of each Node


@dataclass(frozen=True)
class Unlisted:
    """A control-plane member that the site does not list."""

    address: str | None
    node: str | None  # its Node's name
    in_etcd: bool
    names: frozenset[str]  # all by which `--remove` knows it


@dataclass(frozen=True)
class Plan:
    pilot: Guest  # the node through which we talk to the cluster
    found: bool = False  # the pilot has yet to start the cluster
    joiners: list[Guest] = field(default_factory=list)
    replaced: list[Guest] = field(default_factory=list)  # joiners whose earlier self is still a member
    learners: list[EtcdMember] = field(default_factory=list)  # left by a join that never ended
    removed: list[Unlisted] = field(default_factory=list)

    def settled(self, guests: list[Guest]) -> list[Guest]:
        return [guest for guest in guests if guest not in self.joiners]


async def decide(run: Run) -> Plan | None:
    """None when the nodes are configured but no API server answers: that is for readiness to explain."""
    guests, named = run.guests, {name.lower() for name in run.options.replace}
    if not (members := [guest for guest in guests if guest.joined]):
        return _plan_founding(guests, replacing=bool(named or run.options.remove))
    whole = all(guest.configured for guest in guests) and not run.options.remove
    patience = 0 if whole else run.pace.recheck
    if not (pilot := await wait.until_async(lambda: _sound_pilot(members), timeout=patience, interval=1)):
        if whole:
            return None
        message = f"etcd and the API are not ready on {_names(members)}: the quorum may be lost."
        raise Failure(Finding(Stage.APPLICATION, f"{message} Nothing was changed.", _RESTORE, field="quorum"))

    etcd = await pilot.etcd.members()
    new = [each for each in guests if not each.kubernetes.ever_started and each.address not in _voters(etcd)]
    nodes = await pilot.api.items(CONTROL_PLANE_NODES) if run.options.remove else []
    removed, unmatched = named_unlisted(_unlisted(guests, etcd, nodes), run.options.remove)
    run.report.warnings += raise_on_errors(unmatched)
    new = [guest for guest in new if guest.name not in [each.node for each in removed]]
    registered = [guest for guest in new if await pilot.api.get(f"/api/v1/nodes/{guest.name}")]
    plan = _plan_joins(guests, pilot, etcd, registered, removed)
    asked = list(consent(guests, plan.replaced, named))
    run.report.warnings += [each for each in asked if each.severity is Severity.WARNING]
    raise_on_errors(errors(asked))
    if plan.joiners or plan.removed:
        _require_quorum(members, await unhealthy(members, patience=patience), len(_voters(etcd)))
    return plan


async def find_pilot(guests: list[Guest]) -> Guest | None:
    """The first guest whose API server is ready."""
    answers = await at_once(guest.api.readyz() for guest in guests)
    return next((guest for guest, answer in zip(guests, answers, strict=True) if answer.ok), None)


async def _sound_pilot(guests: list[Guest]) -> Guest | None:
    """An API server goes on calling itself ready for a while after its etcd has stopped."""
    sick = await unhealthy(guests, api=True)
    return next((guest for guest in guests if guest not in sick), None)


def _plan_founding(guests: list[Guest], *, replacing: bool) -> Plan:
    claims = {guest: guest.claim for guest in guests if guest.claim}
    founders = [guest for guest, claim in claims.items() if claim.founder]
    if replacing:
        why = "--replace and --remove need a running cluster, and no node belongs to one"
    elif len(founders) > 1 or len(claims) > len(founders):
        why = f"{_names(list(claims))} began on a cluster that no node of the site now runs"
    else:
        founder = (founders or guests)[0]
        return Plan(founder, True, [guest for guest in guests if guest is not founder])
    fix = f"{_RESTORE} To start again, have all the VMs re-created, and leave those flags out."
    raise Failure(refusal(f"{why}. No second cluster was started.", fix, "cluster"))


def _unlisted(guests: list[Guest], etcd: list[EtcdMember], nodes: list[Object]) -> list[Unlisted]:
    listed, found = {guest.address for guest in guests}, []
    members = {each.address: each.name for each in etcd if each.address not in listed}
    for node in nodes:
        name, held = node["metadata"]["name"], node.get("status", {}).get("addresses", [])
        address = next((each["address"] for each in held if each["type"] == "InternalIP"), None)
        if address in listed or (not address and any(guest.name == name for guest in guests)):
            continue
        names = (name, address, node["metadata"].get("annotations", {}).get(HOSTNAME_NOTE))
        in_etcd = members.pop(address or "", None) is not None
        found.append(Unlisted(address, name, in_etcd, frozenset(filter(None, names))))
    return found + [Unlisted(at, None, True, frozenset({at, name} - {""})) for at, name in members.items()]


def named_unlisted(unlisted: list[Unlisted], asked: Sequence[str]) -> tuple[list[Unlisted], list[Finding]]:
    """A name that fits none is a mistake, unless none is left: then an earlier run has done the work."""
    named = [each for each in unlisted if each.names & {name.lower() for name in asked}]
    others = ", ".join(each.address or str(each.node) for each in unlisted if each not in named)
    fix = f"Name one of those that the site does not list: {others}." if others else "Leave that flag out."
    severity = Severity.ERROR if others else Severity.WARNING
    return named, [
        Finding(
            Stage.INPUT, f"--remove {name} is not a member of the cluster.", fix, severity, field="remove"
        )
        for name in asked
        if not any(name.lower() in each.names for each in named)
    ]


def _plan_joins(
    guests: list[Guest],
    pilot: Guest,
    etcd: list[EtcdMember],
    registered: list[Guest],
    removed: Sequence[Unlisted] = (),
) -> Plan:
    addresses = {guest.address for guest in guests}
    learners = [each for each in etcd if each.learner and (each.address in addresses or not each.name)]
    if strangers := sorted(_voters(etcd) - addresses - {each.address for each in removed}):
        message = f"etcd has members that the site does not list: {', '.join(strangers)}."
        flags = " ".join(f"--remove {address}" for address in strangers)
        fix = f"If dead or retired, run `omnia-guest configure {flags}`. Otherwise list them in the site."
        message += " Nothing was changed."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="etcd_members", found=strangers))
    joiners = [guest for guest in guests if not guest.joined]
    known = [guest for guest in joiners if guest.address in _voters(etcd) or guest in registered]
    replaced = [guest for guest in known if not guest.kubernetes.ever_started]
    return Plan(pilot, False, joiners, replaced, learners, [*removed])


def consent(guests: list[Guest], replaced: list[Guest], named: set[str]) -> Iterator[Finding]:
    for guest in guests:
        asked, name = named & {guest.hostname, guest.address}, guest.hostname
        if asked and guest.joined:
            message = "It still holds its place in the cluster, so there is nothing to replace."
            fix = "To replace it, have its owner re-create the VM first."
            yield Finding(Stage.CONFIGURATION, message, fix, Severity.WARNING, name, "replace")
        elif guest in replaced and not asked:
            message = "The cluster knows this node, but its disk is new: the VM was re-created."
            fix = f"If that was meant, run `omnia-guest configure --replace {name}`."
            yield refusal(f"{message} Nothing was changed.", fix, "replace", name)


def _require_quorum(members: list[Guest], sick: list[Guest], voters: int) -> None:
    """etcd admits a member only while all that stay are healthy, so see to that before removing any."""
    if sick:
        message = (
            f"etcd is unhealthy on {_names(sick)}, which leaves {len(members) - len(sick)} of {voters} "
            "members. Changing its membership now would risk the quorum. Nothing was changed."
        )
        fix = "Mend those members first; `omnia-guest status` shows what is wrong."
        raise Failure(Finding(Stage.APPLICATION, message, fix, field="quorum"))


def _voters(etcd: list[EtcdMember]) -> set[str]:
    return {each.address for each in etcd if not each.learner}


def _names(guests: list[Guest]) -> str:
    return ", ".join(guest.hostname for guest in guests)
