"""Reboot nodes, follow them to their new host keys, and wait until cloud-init has finished with them."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ...core import events
from ...core.wait import Deadline
from ..machines.common import Problem
from ..machines.compute import Outcome
from ..planning.plan import Member
from ..update.values import fold
from .ansible import GRACE, KEY_FIX, Host, Played
from .host_keys import Reboot
from .site import Site

NOTE_SECONDS = 60
_DEAD = "Look at its console. To get past a dead node, see --exclude and `compute.failure_budget`."
_UNFINISHED = ("running", "not started", "unknown")


def reboot(site: Site, members: Sequence[Member], boot_ids: Mapping[str, str]) -> Outcome:
    policy = site.settings.compute
    reboots = [Reboot(site, member, boot_ids[member.hostname]) for member in members]
    problems = _play(site, reboots, boot_ids)
    if (dead := [str(each.node) for each in problems if not each.pauses]) and policy.power_cycle:
        events.note(f"Power-cycling {fold(dead)}")
        asked = {"command": policy.power_cycle, "nodes": dead, "seconds": policy.reboot_seconds}
        hook = site.ansible.play(
            "omnia_rollout_power_cycle", [Host("power", None, asked)], seconds=policy.reboot_seconds + GRACE
        )
        if hook.failures:
            problems.append(
                Problem(message=hook.failures["power"], fix="Mend compute.power_cycle, then resume.")
            )
        else:
            cycled = [each for each in reboots if each.member.hostname in dead]
            for each in cycled:
                each.boots += 1
            again = _play(site, cycled, boot_ids)
            problems = [*(each for each in problems if each.pauses), *again]
    return Outcome(problems, returned=_returned(reboots))


def catch_up(site: Site, members: Sequence[Member], rebooting: Mapping[str, str]) -> dict[str, str]:
    """The nodes that have come back since the run that ordered their reboot looked for them."""
    reboots = [Reboot(site, each, rebooting[each.hostname]) for each in members if each.hostname in rebooting]
    _look(site, reboots)
    return _returned(reboots)


def _play(site: Site, reboots: Sequence[Reboot], boot_ids: Mapping[str, str]) -> list[Problem]:
    seconds, members = site.settings.compute.reboot_seconds, [each.member for each in reboots]
    hosts = [
        Host(each.hostname, each.address, {"boot_id": boot_ids[each.hostname], "seconds": seconds})
        for each in members
    ]
    with _following(site, reboots):
        played = site.ansible.play("omnia_rollout_reboot", hosts, seconds=2 * seconds + GRACE)
    problems = {each.node: each for each in played.problems(_DEAD)}
    for name, found in played.results.items():
        if found.get("boot_id", "") in ("", boot_ids[name]):
            message = "Its boot id has not changed, so it did not reboot."
            problems[name] = Problem(message=message, fix=_DEAD, node=name)
    for name in (each.member.hostname for each in reboots if each.refused):
        message = "Its host key has changed, and may not: it is fixed, a host CA's, or from no new boot."
        problems[name] = Problem(message=message, fix=KEY_FIX, node=name, pauses=True)
    return list(problems.values())


@contextmanager
def _following(site: Site, reboots: Sequence[Reboot]) -> Iterator[None]:
    """Ansible stays strict, and gets in once the new key is in the node's file."""
    done = threading.Event()

    def follow() -> None:
        while not done.wait(2):
            _look(site, reboots)

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            yield
        finally:
            done.set()
        following.result()
    _look(site, reboots)


def _look(site: Site, reboots: Sequence[Reboot]) -> None:
    with ThreadPoolExecutor(site.settings.ssh.forks) as pool:
        list(pool.map(Reboot.look, reboots))


def _returned(reboots: Sequence[Reboot]) -> dict[str, str]:
    return {each.member.hostname: each.key for each in reboots if each.returned}


def wait_for_cloud_init(site: Site, members: Sequence[Member], before: Mapping[str, str]) -> list[Problem]:
    """A status that a node had `before` the update is not held against the update."""
    policy = site.settings.compute
    deadline, problems = Deadline(policy.cloud_init_seconds), []
    waiting = {member.hostname: member for member in members if policy.cloud_init_seconds}
    silent: dict[str, Deadline] = {}  # cloud-init restarts sshd, the firewall and the network
    while waiting:
        played, states = _ask(site, waiting, before, min(NOTE_SECONDS, deadline.left)), {}
        for problem in played.problems(_DEAD):
            name = str(problem.node)
            gone = silent.setdefault(name, Deadline(policy.reboot_seconds)).passed
            if problem.pauses or gone or deadline.passed:
                problems.append(problem)
            else:
                states[name] = "not answering"
        for name, facts in played.results.items():
            silent.pop(name, None)
            if not (found := facts.get("cloud_init")):
                events.note(f"The site's omnia_rollout_inspect does not give cloud-init's status on {name}.")
                continue
            if found["status"] in _unfinished(before.get(name)) and not deadline.passed:
                states[name] = found["status"]
            else:
                problems += _judged(name, found, before.get(name), policy.cloud_init_seconds)
        waiting = {name: waiting[name] for name in states}
        for status in sorted(set(states.values())):
            nodes, left = (
                fold(name for name in states if states[name] == status),
                events.duration(deadline.left),
            )
            events.note(f"Waiting for cloud-init on {nodes}: {status}; at most {left} more")
    return problems


def _unfinished(before: str | None) -> list[str]:
    """One that had never started on the running node will not start now."""
    return [each for each in _UNFINISHED if each != before or each != "not started"]


def _ask(site: Site, nodes: Mapping[str, Member], before: Mapping[str, str], seconds: float) -> Played:
    hosts = [
        Host(name, each.address, {"cloud_init_seconds": seconds, "unfinished": _unfinished(before.get(name))})
        for name, each in nodes.items()
    ]
    return site.inspect_after({}, hosts, seconds)[0]


def _judged(node: str, found: Mapping[str, str], before: str | None, limit: int) -> Iterator[Problem]:
    status, detail = found["status"], found.get("detail") or "no detail"
    if status in _unfinished(before):
        message = f"After {limit} s, cloud-init's status is still {status}: {detail}"
        fix = (
            "Read /var/log/cloud-init-output.log on it. If it needs longer, raise compute.cloud_init_seconds."
        )
        yield Problem(message=message, fix=fix, node=node, pauses=status == "unknown")
    elif status not in ("done", "absent", before or "disabled"):
        fix = "Read /var/log/cloud-init-output.log on it."
        yield Problem(message=f"cloud-init's status is {status}: {detail}", fix=fix, node=node)
