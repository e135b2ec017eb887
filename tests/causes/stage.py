"""Do harm to live nodes, see which cause is named, and follow the fix that was printed, word for word.

With OMNIA_GUEST_TEST_RECORD=1, the facts from which the cause was named are written to `recorded/`.
"""

import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from omnia_guest.configure.readiness import causes
from omnia_guest.core import wait

from tests.cluster.nodes import Network
from tests.cluster.site import VIP, Site, built_tree, paced, story

RECORDED = Path(__file__).with_name("recorded")
NOW = ("--settle", 0)
BRISK = paced(request=8, probe=3)
ADMINISTRATOR, VM_OWNER = "cluster-administrator", "virtualization-owner"
_COMMAND = re.compile(
    r"`((?:omnia-guest|kubectl|kubeadm|systemctl (?!status)"
    r"|pkill|mount|mv|rm|sed|nft|ip|echo|chage|usermod)[^`]*)`"
)


@dataclass(frozen=True)
class Scene:
    """`harm`, `by_hand` and `tidy` are a script for the victim, or a function of the site and the victim."""

    cause: str
    harm: str | Callable
    says: str  # a pattern, for the finding's message
    by_hand: str | Callable = ""  # what the fix says in words, done before its commands
    tidy: str | Callable = ""  # once the cluster is healthy again
    shows: str = ""  # a check that must fail too, and be listed under the cause
    variant: str = ""
    code: int = 7
    owner: str = ADMINISTRATOR
    whole: bool = False  # the finding is about the cluster, and names no node
    follows: bool = True  # otherwise `by_hand` runs the fix's commands, as they need more words
    victim: int | None = None  # by default, a node that does not hold the VIP

    @property
    def name(self):
        return f"{self.cause}-{self.variant}".rstrip("-")


def holders(nodes):
    return [node for node in nodes if f" {VIP}/" in node.sh("ip address").stdout]


def standby(site):
    held = holders(site.nodes)
    return next(node for node in site.nodes[::-1] if node not in held)


def do(action, site, victim):
    if action:
        action(site, victim) if callable(action) else victim.sh(f"set -e\n{action}")


def follow(site, victim, fix):
    for command in _COMMAND.findall(fix):
        print("following:", command)
        if command.startswith("omnia-guest "):
            site.ok(*shlex.split(command)[1:], *(NOW if " configure" in command else ()))
        else:
            victim.sh(command)


@contextmanager
def overhearing():
    """Yields a list, whose last entry has the facts and failures of the latest diagnosis."""
    heard, explain = [], causes.explain
    with mock.patch.object(causes, "explain", lambda *given: heard.append(given) or explain(*given)):
        yield heard


def record(name, facts, failed, victim=None):
    if os.environ.get("OMNIA_GUEST_TEST_RECORD"):
        kept = ("stage", "node", "field", "found", "owner", "cause")
        failures = [{key: getattr(each, key) for key in kept} for each in failed]
        rest = facts.model_dump(mode="json", exclude_defaults=True)
        parts = {"victim": victim, "failures": failures, "nodes": rest.pop("nodes"), "facts": rest}
        lines = (f"{json.dumps(key)}: {_rows(value)}" for key, value in parts.items())
        (RECORDED / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")


def _rows(value):
    rows = isinstance(value, list) and ",\n ".join(map(json.dumps, value))
    return f"[\n {rows}]" if rows else json.dumps(value)


def judge(scene, victim, errors):
    """The same for a live run and for its record."""
    assert [each.get("cause") for each in errors if each["field"] != "ssh"] == [scene.cause]
    (found,) = (each for each in errors if each.get("cause") == scene.cause)
    assert (found["node"], found["owner"]) == (None if scene.whole else victim, scene.owner)
    assert re.search(scene.says, found["message"], re.DOTALL)
    assert not scene.shows or scene.shows in [each["field"] for each in found["consequences"]]
    return found


def named(site, scene, victim, command="status"):
    """Some faults take a while to show. Meanwhile the cause may be unknown, but never another."""
    outcomes = []

    def shown():
        ran = site.run(command, *NOW * (command == "status"), tuning=BRISK)
        others = {each.get("cause") for each in ran.errors} - {None, "unknown", "ssh", scene.cause}
        assert not others, story(ran)
        outcomes.append(ran)
        try:
            return judge(scene, victim.name, ran.errors)
        except AssertionError:
            return None

    with overhearing() as heard:
        found = wait.until(shown, timeout=240, interval=2)
    assert found and outcomes[-1].code == scene.code, story(outcomes[-1])
    print(json.dumps(found, indent=1))
    record(scene.name, *heard[-1], victim.name)
    return found


def play(site, scene):
    victim = standby(site) if scene.victim is None else site.nodes[scene.victim]
    do(scene.harm, site, victim)
    site.fix = named(site, scene, victim)["fix"]
    do(scene.by_hand, site, victim)
    if scene.follows:
        follow(site, victim, site.fix)
    site.ok("status", "--wait", 400, *NOW)
    do(scene.tidy, site, victim)


class Stage(ExitStack):
    """One cluster for many scenes. After one that failed, the next gets a new cluster."""

    _site = None

    @contextmanager
    def site(self):
        site, self._site = self._site, None
        if not site:
            self.close()
            network = self.enter_context(Network(built_tree()))
            site = Site(network, network.add("kcp1", "kcp2", "kcp3", loaded=True))
            site.ok("configure", *NOW)
        yield site
        self._site = site
