"""The guards against a second cluster and lost data, each on facts alone."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from omnia_guest.configure import groups
from omnia_guest.configure.checks import ownership
from omnia_guest.configure.cluster import decide, skew, turns
from omnia_guest.configure.cluster.snapshots import Keys
from omnia_guest.configure.guests.kube import EtcdMember
from omnia_guest.configure.maintenance.etcd import _require_fit
from omnia_guest.core.findings import Failure

from tests.configure.facts import SETTINGS, VIP, address, authority, guests, kubernetes

BLANK, JOINED = kubernetes(), kubernetes("configured")
FOUNDING, JOINING = kubernetes("started", founder=True), kubernetes("started")
OTHER_CA = kubernetes("configured", ca="other")


def names(found):
    return [guest.hostname for guest in found]


def etcd(*voters, learners=()):
    return [EtcdMember(str(n), f"kcp{n}", address(n), n in learners) for n in (*voters, *learners)]


def refused(decision, *facts, **more):
    with pytest.raises(Failure) as failure:
        decision(*facts, **more)
    return failure.value.findings[0]


@pytest.mark.parametrize(
    ("states", "order"),
    [([BLANK] * 3, ["kcp1", "kcp2", "kcp3"]), ([BLANK, FOUNDING, BLANK], ["kcp2", "kcp1", "kcp3"])],
)
def test_the_first_node_founds_the_cluster_unless_another_began_to(states, order):
    plan = decide._plan_founding(guests(*states), replacing=False)
    assert plan.found and names([plan.pilot, *plan.joiners]) == order


@pytest.mark.parametrize(
    ("states", "replacing"),
    [([BLANK] * 3, True), ([FOUNDING, FOUNDING, BLANK], False), ([BLANK, JOINING, BLANK], False)],
)
def test_nobody_founds_one_where_there_are_signs_of_another(states, replacing):
    assert refused(decide._plan_founding, guests(*states), replacing=replacing).field == "cluster"


def test_only_a_new_disk_that_the_cluster_knows_is_replaced():
    site = guests(JOINED, BLANK, BLANK, BLANK, kubernetes("started", started=True))
    plan = decide._plan_joins(site, site[0], etcd(1, 2, 5, learners=[4, 9]), [site[2]])
    assert (names(plan.joiners), names(plan.replaced)) == (names(site[1:]), ["kcp2", "kcp3"])
    assert [each.name for each in plan.learners] == ["kcp4"] and not plan.found


def test_a_cluster_is_never_shrunk():
    site = guests(JOINED)
    assert refused(decide._plan_joins, site, site[0], etcd(1, 2), []).found == [address(2)]


@pytest.mark.parametrize(
    ("named", "findings"),
    [
        (set(), [("kcp2", "error"), ("kcp3", "error")]),
        ({"kcp2", address(3)}, []),
        ({"kcp1", "kcp2"}, [("kcp1", "warning"), ("kcp3", "error")]),
    ],
)
def test_each_replacement_needs_consent(named, findings):
    site = guests(JOINED, BLANK, BLANK)
    assert [(each.node, each.severity) for each in decide.consent(site, site[1:], named)] == findings


def test_membership_changes_only_while_all_who_stay_are_healthy():
    members = guests(*[JOINED] * 4)
    decide._require_quorum(members, [], 5)
    assert "on kcp4, which leaves 3 of 5" in refused(decide._require_quorum, members, members[3:], 5).message


@pytest.mark.parametrize(
    ("states", "fields"),
    [
        ([BLANK, JOINED, JOINING], [None, None, None]),
        ([JOINED, kubernetes("unclaimed")], [None, "ownership"]),
        ([kubernetes("joined", settings={"cluster.name": "x", "cluster.vip": "y"})], ["ownership"]),
        ([kubernetes("joined", settings=SETTINGS | {"cluster.vip": "y"})], ["cluster.vip"]),
        ([OTHER_CA, JOINED, JOINED], ["ownership", None, None]),
        ([OTHER_CA, JOINED, BLANK], [None, "ownership", None]),
    ],
)
def test_whose_each_node_is(states, fields):
    found = ownership._strangers(dict.fromkeys(guests(*states), SETTINGS))
    assert [each and each.field for each in found.values()] == fields


def keys(ca="ours", version="1.34.0", settings=SETTINGS):
    files = {"/etc/kubernetes/pki/ca.crt": authority(ca)}
    return Keys(taken=datetime.now(UTC), kubernetes_version=version, settings=settings, files=files)


@pytest.mark.parametrize(
    ("states", "saved", "misfit"),
    [
        ([JOINED, JOINED], None, None),
        ([BLANK], keys(), None),
        ([BLANK], keys(version="1.33.4"), None),
        ([BLANK], None, "No node holds the cluster's keys"),
        ([JOINED, OTHER_CA], keys(), "of another cluster"),
        ([JOINED], keys(ca="other"), "of another cluster"),
        ([BLANK], keys(settings=SETTINGS | {"cluster.name": "x"}), "had cluster.name x"),
        ([BLANK], keys(version="1.32.0"), "of Kubernetes 1.32.0"),
        ([BLANK], keys(version="1.35.0"), "of Kubernetes 1.35.0"),
    ],
)
def test_a_snapshot_must_fit_the_nodes_the_keys_and_the_site(states, saved, misfit):
    facts = (Path("a.db"), saved, guests(*states), SETTINGS, lambda ca: ca == authority("ours"))
    if misfit:
        assert misfit in refused(_require_fit, *facts).message
    else:
        assert _require_fit(*facts) is None


def test_renewal_begins_with_the_sick_and_ends_with_the_holder_of_the_vip():
    members = guests(JOINED, JOINED, JOINED, vip=1)
    assert names(turns.order(members, members[2:], VIP)) == ["kcp3", "kcp2", "kcp1"]
    assert names(turns.order(members, members[:1], VIP)) == ["kcp1", "kcp2", "kcp3"]


@pytest.mark.parametrize(
    ("stated", "severities"), [(None, []), ("1.34", []), ("1.33", ["warning"]), ("1.30", ["error"])]
)
def test_the_stated_version_of_the_workers_gets_one_finding_at_most(stated, severities):
    assert [each.severity for each in skew.of_stated(stated, {"1.34.3"})] == severities


def test_the_manual_lists_the_phases_in_their_order():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    rows = manual.partition("| Phase |")[2].partition("\n\n")[0].splitlines()[2:]
    assert [row.split("|")[1].strip() for row in rows] == [
        each.title for each in groups.of("service_kube_control_plane").phases
    ]
