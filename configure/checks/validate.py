"""Judge the guests that were reached: the release, the profile, the group's needs, and whose they are."""

from collections.abc import Iterator, Sequence

from ...core.findings import Finding, Stage
from ...inventory.site import Node
from ...profiles import check as profile_check
from ..guests.guest import Guest
from ..guests.report import Check, judged
from ..guests.run import Run
from . import neighbours, ownership, requirements
from .live_facts import live_facts


def check_nodes(run: Run, nodes: Sequence[Node]) -> Iterator[Finding]:
    count, counts = len(nodes), run.admitted.group.node_counts
    if counts and count not in counts and not (run.options.remove and count < max(counts)):
        message = f"The site lists {count} {'control-plane ' * run.site.is_control_plane}nodes."
        fix = f"List {' or '.join(map(str, counts))}{': etcd needs a majority' * run.site.is_control_plane}."
        yield Finding(Stage.INPUT, message, fix, field="nodes", expected=counts, found=count)
    names = [name for node in nodes for name in (node.hostname, str(node.address))]
    for name in run.options.replace:
        if name.lower() not in names:
            message = f"--replace {name} is not a node of the site."
            fix = f"Name one of: {', '.join(names[::2])}."
            yield Finding(Stage.INPUT, message, fix, field="replace", found=name)
    for name in run.options.remove:
        if name.lower() in names:
            message = f"--remove {name} is still a node of the site."
            fix = "Take it out of the site first. If a new VM has its hostname, name the old address."
            yield Finding(Stage.INPUT, message, fix, field="remove", found=name)


def compare_guests(run: Run) -> list[Check]:
    """Each guest's clock and identity, against the other nodes of the cluster."""
    readings = {guest.hostname: guest.readings for guest in run.cluster_guests}
    servers = [guest.hostname for guest in (run.control_plane or run).guests]  # workers may outnumber them
    found = requirements.of_group(readings, run.pace.clock_skew, servers)
    return [check for check in found if check.node in run.report.nodes]


def judge_guests(run: Run) -> None:
    checks = [check for guest in run.guests for check in _one(run, guest)] + compare_guests(run)
    run.report.record(checks)
    for guest in run.guests:
        fits = all(check.passed for check in checks if check.node == guest.hostname)
        run.report.nodes[guest.hostname].profile = "compatible" if fits else "incompatible"
    run.report.record(ownership.judge(run))


async def check_network(run: Run) -> None:
    """Only guests that have their addresses can be asked about each other."""
    if run.guests and all(guest.readings.host.holding(guest.address) for guest in run.guests):
        run.report.record(await neighbours.check_ports(run))
        # Otherwise a node that we missed, or one that is to go, may hold it.
        if len(run.guests) == len(run.site.nodes) and not run.options.remove:
            run.report.record(await neighbours.check_vip_is_free(run))


def _one(run: Run, guest: Guest) -> Iterator[Check]:
    name, readings, manifest = guest.hostname, guest.readings, guest.read_manifest()
    build_id = manifest.build_id if manifest else None
    release = run.admitted.release_of(build_id or "")
    scope = "" if run.site.is_control_plane else f" for {run.admitted.group.name}"
    stranger = f"Its disk is of the build {build_id}" if manifest else "Its disk names no omnia-guest build"
    yield judged(
        Stage.PROFILE,
        "build_id",
        name,
        None if release else f"{stranger}, so it is not from a release that the site trusts{scope}.",
        f"made from {release.version if release else ''}",
        "Create the VM from a trusted release's disk, or add its release to `release` in site.yml.",
        expected=[each.build_id for each in run.admitted.releases],
        found=build_id,
    )

    profile, group = (release or run.admitted.releases[0]).profile, run.admitted.group
    facts = live_facts(readings.hardware, readings.host.cloud_init, profile.guest_agent.blocked_commands)
    one_vcpu = "one-vcpu" in run.site.lab_adjustments
    sizes = group.minimum.model_copy(update={"vcpus": 1}) if one_vcpu else group.minimum
    findings = {each.field: each for each in profile_check.check(facts, profile, sizes, name)}
    for verdict in profile_check.judge(facts, profile, sizes):
        found = ", ".join(verdict.found) if isinstance(verdict.found, list) else str(verdict.found)
        failure = findings.get(verdict.field)
        yield Check.failed(verdict.field, failure) if failure else Check(verdict.field, name, found)
    yield from requirements.of_one(guest.node, readings, run.site.cluster.vip)

    state = run.report.nodes[name]
    state.facts, state.build_id, state.boot_id = facts.model_dump(), build_id, readings.host.boot_id
    for warning in readings.host.cloud_init.warnings[:3]:
        fix = "Read /var/log/cloud-init.log in the guest."
        run.report.warn(Stage.PROFILE, f"cloud-init warned: {warning}", fix, node=name, field="cloud_init")
