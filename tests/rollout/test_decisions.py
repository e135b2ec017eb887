"""Single decisions of the machines and the gates, from given facts."""

import pytest
from omnia_guest.rollout.drivers import gates
from omnia_guest.rollout.machines import compute, compute_orders, oim
from omnia_guest.rollout.machines.common import Problem
from omnia_guest.rollout.planning.plan import Member
from omnia_guest.rollout.update.manifest import Manifest

BAD = [Problem(message="Not as it should be.", fix="None.")]
MIGRATION = {"to": "5", "command": "true", "irreversible": True}
MANIFEST = Manifest(
    name="x",
    source="1",
    target="2",
    state={"source_reads": ["4"], "target_reads": ["4", "5"], "migration": MIGRATION},
)
RULES = compute.Rules({"SU1": ["n1", "n2"]}, failure_budget=5, reboot_batch=1)


def decided(state, versions, *, active=None, passive=None, endpoint=()):
    hosts = {
        "a": oim.Seen("active", versions[0], "4", **active or {}),
        "b": oim.Seen("passive", versions[1], "4", **passive or {}),
    }
    after = oim.advance(oim.Oim(begun=True, **state), oim.Outcome(hosts=hosts, endpoint=endpoint), MANIFEST)
    return after.step if after.status == "running" else after.status


FAULTS = [
    {"endpoint": BAD},
    *({host: {kind: BAD}} for host in ("active", "passive") for kind in ("unready", "failing")),
]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("versions", "step"), [("22", "migrate"), ("12", "switch")])
def test_any_fault_of_the_pair_stops_a_migration_and_a_switch(versions, step, fault):
    assert decided({"validated": ["b"]}, versions) == step
    assert decided({"validated": ["b"]}, versions, **fault) == "paused"


@pytest.mark.parametrize(
    ("state", "versions", "step"),
    [
        ({}, "11", "paused"),
        ({"barred": "b"}, "11", "admit"),
        ({"barred": "b", "unsound": ["b"]}, "11", "bar"),
        ({"goal": "source", "barred": "b"}, "21", "switch"),
        ({"goal": "source"}, "22", "paused"),
        ({"goal": "source", "without_failover": True}, "22", "bar"),
        ({"goal": "source", "without_failover": True}, "21", "switch"),
        ({"goal": "source"}, [None, "1"], "switch"),
        ({"barred": "b"}, [None, "1"], "admit"),
    ],
)
def test_a_sick_active_costs_no_failover_and_can_be_rolled_back(state, versions, step):
    for endpoint in (BAD, [BAD[0].but(pauses=True)]):
        assert (
            decided(state, versions, active={"failing": BAD}, passive={"failing": BAD}, endpoint=endpoint)
            == step
        )


def test_a_switch_is_undone_only_for_a_fault_that_was_seen_and_never_to_a_stale_host():
    switched = {"leaving": "b", "host": "a", "validated": ["a"]}
    assert decided(switched, "21", endpoint=BAD, passive={"failing": BAD}) == "switch-back"
    assert decided(switched, "21", endpoint=BAD, passive={"unready": BAD}) == "paused"
    assert decided(switched, "21", endpoint=[BAD[0].but(pauses=True)]) == "paused"
    assert decided(switched | {"goal": "source"}, "21", endpoint=[BAD[0].but(pauses=True)]) == "switch-back"


def at(step):
    state, outcome = compute_orders.start(RULES), compute.Outcome(idle=True, boot_ids={"n1": "x", "n2": "y"})
    while state.step != step:
        state = compute.advance(state, outcome, RULES)
    return state


@pytest.mark.parametrize("step", ["update", "reboot", "validate", "test"])
@pytest.mark.parametrize("problem", [{}, {"node": "oim1"}, {"node": "n1", "pauses": True}])
def test_only_a_nodes_own_fault_rolls_back_or_spends_the_budget(step, problem):
    own = BAD[0].but(node="n2")
    assert compute.advance(at(step), compute.Outcome([own]), RULES).spent == ["n2"]
    after = compute.advance(at(step), compute.Outcome([own, BAD[0].but(**problem)]), RULES)
    assert (after.status, after.heading, after.step, after.spent) == ("paused", "target", step, [])


def test_a_node_may_show_a_new_key_from_its_order_until_its_return():
    assert (at("update").rebooting, at("reboot").rebooting) == ({}, {"n1": "x"})
    after = compute.advance(at("reboot"), compute.Outcome(returned={"n1": "key"}), RULES)
    assert (after.rebooting, after.host_keys) == ({}, {"n1": "key"})
    paused = compute.advance(at("reboot"), compute.Outcome(BAD, returned={"n1": ""}), RULES)
    assert "n1" not in compute_orders.resume(paused, RULES).rebooting | paused.to_reboot
    assert compute_orders.resume(at("reboot").but(rebooting={}), RULES).rebooting == {"n1": "x"}


@pytest.mark.parametrize(
    ("group", "known", "runs_as", "names", "words"),
    [
        ("fg_gpu_rhel_10_0_x86_64", [], ["gpu01"], {}, "Add `g1: gpu01`"),
        ("fg_gpu_rhel_10_0_x86_64", ["g1"], ["gpu01"], {}, "Add `g1: gpu01`"),
        ("fg_gpu_rhel_10_0_x86_64", ["g1"], ["g1", "g1b"], {}, "as g1b"),
        ("fg_gpu_rhel_10_0_x86_64", [], ["g1"], {}, "Slurm has no node g1"),
        ("login_node_x86_64", [], None, {}, "did not say"),
        ("slurm_node_x86_64", [], [], {}, "Slurm has no node g1"),
        ("fg_gpu_rhel_10_0_x86_64", ["g1"], ["gpu01"], {"g1": "gpu01"}, None),
        ("login_node_x86_64", [], [], {}, None),
    ],
)
def test_a_node_whose_jobs_the_drain_would_miss_stops_the_gate(group, known, runs_as, names, words):
    node = Member(hostname="g1", address="-", functional_group=group)
    found = list(gates.unseen_jobs([node], {"known": known}, {"g1": {"slurm_names": runs_as}}, names))
    assert [words in f"{each.message} {each.fix}" and each.pauses for each in found] == [True] * bool(words)
