"""For any mix of nodes, `configure` plans no second cluster and no lost quorum.

The real workflow runs up to its plan, against stand-ins for the guests that answer its requests.
"""

import asyncio
import json
import time
from dataclasses import dataclass
from unittest import mock

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from omnia_guest.configure import workflow
from omnia_guest.configure.guests import gather
from omnia_guest.configure.guests.adjustments import Tuning
from omnia_guest.configure.guests.release_gate import admit
from omnia_guest.configure.guests.run import Options, Run
from omnia_guest.configure.ssh.remote import Pace, Remote
from omnia_guest.core.findings import Failure, Finding, Stage
from omnia_guest.inventory.site import ReleaseSettings, Site

from tests.causes.stage import RECORDED
from tests.configure import facts
from tests.configure.readings import GOOD_HARDWARE
from tests.support import make_release

# A sick node's etcd is stopped. A re-created one is blank, and its earlier self still votes.
VOTERS = ("joined", "sick", "down", "re-created")
KINDS = (*VOTERS, "blank", "foreign", "founding", "learner")


@dataclass
class World:
    kinds: list[str]  # of kcp1 and so on
    named: list[int]  # in --replace
    unlisted: int = 0  # healthy voters that the site does not list
    removing: int = 0  # how many of those are in --remove

    def numbers(self, *kinds):
        return {number for number, kind in enumerate(self.kinds, 1) if kind in kinds}

    def __post_init__(self):
        hidden = set(range(7, 7 + self.unlisted))
        self.voters, self.alive = self.numbers(*VOTERS) | hidden, self.numbers("joined") | hidden
        self.vip = min(self.alive | self.numbers("sick"), default=None)

    def state(self, number, wanted):
        return {
            "joined": facts.kubernetes("configured", settings=wanted),
            "sick": facts.kubernetes("configured", settings=wanted),
            "foreign": facts.kubernetes("configured", ca="other", settings=wanted | OTHER),
            "founding": facts.kubernetes("started", founder=True, ca="new", settings=wanted),
            "learner": facts.kubernetes("started", started=True, settings=wanted),
        }.get(self.kinds[number - 1], facts.kubernetes())

    def etcd(self, number, path):
        if number not in self.alive or path.endswith("/status"):  # which only the rules for causes ask
            return {"status": 0, "body": "refused"}
        if path == "/health":
            return {"status": 200 if has_quorum(self.voters, self.alive) else 503, "body": ""}
        members = [
            {"ID": str(n), "name": f"kcp{n}", "peerURLs": [f"https://{facts.address(n)}:2380"]}
            | {"isLearner": n not in self.voters}
            for n in sorted(self.voters | self.numbers("learner"))
        ]
        return {"status": 200, "body": json.dumps({"members": members})}

    def api(self, path):
        """As a real one does for a while, it calls itself ready with no quorum behind it."""
        known = path == "/readyz" or "?" in path or int(path[-1]) in self.voters
        return {"status": 200 if known else 404, "body": '{"kind": "Node"}'}


# Of a healthy node, beside one that refused the login.
MACHINE = json.loads((RECORDED / "no-shell.json").read_text())["nodes"][0]["machine"]
MACHINE |= {"images": None, "etcd_folder": []}
OTHER = {"cluster.name": "other", "cluster.vip": "127.0.0.101"}


def has_quorum(voters, alive):
    return len(voters & alive) > len(voters) / 2


class StandIn(Remote):
    def __init__(self, run, world, node):
        super().__init__(node.hostname, None, run.pace)
        number = int(node.hostname[-1])
        wanted = run.settings(mock.Mock(address=str(node.address))) | {"node.name": node.hostname}
        host = facts.host(number, vip=number == world.vip, build_id=run.admitted.releases[0].build_id)
        link = {"name": "admin0", "mac": "", "mtu": 1500, "addresses": {f"{node.address}/24": False}}
        link |= dict.fromkeys(("vlan", "bond_mode", "parent", "master", "file"))
        link |= {key: [] for key in ("dns", "search", "leased_dns")}
        self.answers = {
            "host": host.model_dump,
            "hardware": GOOD_HARDWARE.model_dump,
            "cloud_init": host.cloud_init.model_dump,
            "kubernetes_state": world.state(number, wanted).model_dump,
            "beat": time.time,
            "who_has": lambda **_: world.vip and f"52:54:00:00:00:0{world.vip}",
            "dial": lambda targets, **_: ["open"] * len(targets),
            "etcd": lambda path, **_: world.etcd(number, path),
            "read_many": lambda paths: dict.fromkeys(paths),
            "read_matching": lambda patterns: dict.fromkeys(each for each in patterns if "*" not in each),
            "network_state": lambda: {"links": [link], "routes": [], "dns": [], "search": []},
            "key_files": lambda user: {"home": "/", "files": {"/keys": None}},
            "time_servers": list,
            "condition": lambda **_: MACHINE | {"addresses": host.model_dump()["addresses"]},
            "largest_echo": lambda sizes, **_: max(sizes),
            "complaints": lambda **_: {},
            "listeners": lambda **_: {},
            "system_pods": lambda **_: [],
            "filters": lambda **_: [],
            "api": lambda path, **_: world.api(path),
        } | dict.fromkeys(("lock", "listen", "stop_listening", "change_pending"), lambda **_: None)

    def _send(self, request):
        result = self.answers[request["call"]](**request["arguments"])
        self._waiting[request["id"]].set_result({"result": result})


@pytest.fixture(scope="module")
def admitted(tmp_path_factory):
    release, key = make_release(tmp_path_factory.mktemp("release"))
    return admit(ReleaseSettings(release=[release], key=key), allow_development=True)


def planned(admitted, world):
    """The plan, if any, and all that was found."""
    nodes = [{"hostname": f"kcp{n}", "address": facts.address(n)} for n in sorted(world.numbers(*KINDS))]
    site = Site(nodes=nodes, cluster={"name": "ours", "vip": facts.VIP, "node_names": "hostname"})
    named = [f"kcp{number}" for number in world.named]
    gone, tuning = (
        [facts.address(7 + n) for n in range(world.removing)],
        Tuning(Pace(recheck=0, clock_skew=3600)),
    )
    run = Run(site, admitted, Options(replace=named, remove=gone, tuning=tuning))

    async def log_in(node, _stack):
        if int(node.hostname[-1]) in world.numbers("down"):
            raise Failure(Finding(Stage.REACHABILITY, "It is down.", "", node=node.hostname, field="down"))
        return StandIn(run, world, node)

    connector, findings = mock.Mock(open=log_in, keys=mock.Mock(can_unlock=False)), []
    with (
        mock.patch.object(gather, "Connector", return_value=connector),
        mock.patch.object(workflow, "carry_out") as converge,
        mock.patch.object(workflow, "_readiness"),
    ):
        try:
            asyncio.run(workflow.configure(run))
        except Failure as failure:
            findings += failure.findings
    return converge.call_args and converge.call_args.args[
        1
    ], findings + run.report.errors + run.report.warnings


def numbers(guests):
    return [int(guest.hostname[-1]) for guest in guests]


@st.composite
def worlds(draw):
    """Mostly one kind, or nearly every site would be refused for some node."""
    size, usual = draw(st.sampled_from([1, 3, 3, 5, 5])), draw(st.sampled_from(["joined", "joined", "blank"]))
    choices = [usual] * 12 + ["re-created"] * 3 + list(KINDS)
    kinds = draw(st.lists(st.sampled_from(choices), min_size=size, max_size=size))
    right = [number for number, kind in enumerate(kinds, 1) if kind == "re-created"]
    named = draw(st.sampled_from([right, right, right[1:], [], [1]]))
    unlisted, removing = draw(st.sampled_from([(0, 0)] * 7 + [(2, 0), (2, 1), (2, 2), (2, 2), (0, 1)]))
    return World(kinds, named, unlisted, removing)


@seed(1)
@settings(max_examples=300)
@given(worlds())
def test_there_is_never_a_second_cluster_nor_a_lost_quorum(admitted, world):
    plan, findings = planned(admitted, world)
    if not plan:
        assert findings or not has_quorum(world.voters, world.alive)
        return
    assert not world.numbers("down", "foreign") and len(plan.removed) == world.unlisted <= world.removing
    if plan.found:
        assert not world.numbers("joined", "sick", "learner") and not (world.named or world.removing)
        assert world.numbers("founding") <= set(numbers([plan.pilot]))
        return
    voters, alive = set(world.voters), set(world.alive)
    assert set(numbers([plan.pilot])) <= alive and has_quorum(voters, alive)
    assert set(numbers(plan.replaced)) == world.numbers("re-created") <= set(world.named)
    voters -= set(numbers(plan.replaced))
    if plan.removed:
        voters -= {7, 8}
        assert voters and voters <= alive, "a member would go while one that stays is down"
    for number in numbers(plan.joiners):
        assert voters <= alive, "etcd's membership would change with a member down"
        voters.add(number)
        alive.add(number)


@pytest.mark.parametrize(
    ("kinds", "named", "outcome"),
    [
        ("blank blank blank", [], (True, [2, 3])),
        ("joined blank blank", [], (False, [2, 3])),
        ("joined joined sick", [], (False, [])),
        ("re-created joined joined", [1], (False, [1])),
        ("re-created joined joined re-created joined", [1, 4], (False, [1, 4])),
        ("re-created joined joined", [], "replace"),
        ("re-created re-created joined", [1, 2], "quorum"),
        ("re-created joined joined joined sick", [1], "quorum"),
        ("down blank blank", [], "down"),
        ("blank foreign blank", [], "ownership"),
    ],
)
def test_a_sound_site_gets_its_plan_and_another_the_reason(admitted, kinds, named, outcome):
    plan, findings = planned(admitted, World(kinds.split(), named))
    assert ((plan.found, numbers(plan.joiners)) if plan else findings[0].field) == outcome
