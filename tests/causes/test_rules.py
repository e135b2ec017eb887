"""The rules, on the facts that were recorded on live nodes."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from omnia_guest.configure.readiness import causes
from omnia_guest.configure.readiness.causes import guide
from omnia_guest.configure.readiness.facts import Facts
from omnia_guest.core.findings import Finding, Owner, Stage

from tests.causes import of_clusters, of_hosts, of_kubelets
from tests.causes.stage import RECORDED, judge

SCENES = [
    *of_hosts.SCENES,
    *of_hosts.BEFOREHAND,
    *of_kubelets.SCENES,
    *of_clusters.SCENES,
    of_clusters.UNLISTED,
]
BY_NAME = {scene.name: scene for scene in SCENES}


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def errors(record):
    facts = Facts.model_validate(record["facts"] | {"nodes": record["nodes"]})
    failed = [
        Finding(
            **each | {"stage": Stage(each["stage"]), "owner": Owner(each["owner"])},
            message=seen.message,
            fix="",
        )
        for each, seen in zip(record["failures"], facts.symptoms, strict=True)
    ]
    accounts, unshown = causes.explain(facts, failed)
    return [each.to_json() for each in {id(each): each for each in (*accounts, *unshown)}.values()]


def node(record, hostname=None):
    return next(each for each in record["nodes"] if each["hostname"] == (hostname or record["victim"]))


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_each_record_gives_its_cause_and_no_other(scene):
    record = recorded(scene.name)
    found = errors(record)
    assert min(Stage(each["stage"]).exit_code for each in found) == scene.code
    judge(scene, record["victim"], found)


def test_every_cause_was_seen_live():
    assert {scene.cause for scene in SCENES} == {*causes.CAUSES, causes.UNKNOWN}
    assert {path.stem for path in RECORDED.iterdir()} == BY_NAME.keys()


def test_the_guide_lists_the_table():
    page = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text()
    assert page == guide.refreshed(page), "run `make cause-table`"
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \|", page)) >= causes.CAUSES.keys()


@pytest.mark.parametrize(
    "name", ["guest-firewall-forward", "guest-firewall-vrrp", "guest-firewall-beforehand"]
)
def test_the_switch_is_not_blamed_for_what_a_guest_drops_unseen(name):
    """As with a filter that nft does not list."""
    record = recorded(name)
    node(record)["depth"]["filters"] = []
    assert {each["cause"] for each in errors(record)} == {"unknown"}


@pytest.mark.parametrize("name", ["switch-drops-pods", "switch-drops-vrrp", "switch-drops-beforehand"])
def test_a_firewall_is_not_blamed_for_what_the_switch_drops(name):
    record = recorded(name)
    for each in record["nodes"]:
        chain = {"table": "inet site", "chain": "rules", "drops": ["tcp dport 23 drop"]}
        each["depth"]["filters"] = [chain | {"hook": hook} for hook in ("input", "output", "forward")]
    assert [each["cause"] for each in errors(record)] == ["switch-drops"]


def test_a_tap_that_missed_packets_blames_nobody():
    record = recorded("switch-drops-pods")
    for each in record["nodes"]:
        each["depth"]["received"] = None
    assert {each["cause"] for each in errors(record)} == {"unknown"}


@pytest.mark.parametrize(
    ("asked", "owner"), [(9000, "virtualization-owner"), (None, "cluster-administrator")]
)
def test_the_switch_is_to_blame_for_an_mtu_only_if_the_site_asks_for_it(asked, owner):
    record = recorded("mtu-live")
    record["facts"]["mtu"] = asked
    judge(replace(BY_NAME["mtu-live"], owner=owner), None, errors(record))


def test_nodes_that_answer_no_ping_are_no_fault():
    record = recorded("mtu-beforehand")
    for reach in (reach for each in record["nodes"] for reach in each["peers"].values()):
        reach["carried"] = 0
    assert causes.matches(Facts.model_validate(record["facts"] | {"nodes": record["nodes"]})) == []


def test_one_tool_on_every_node_is_one_finding():
    record = recorded("forwarding-off")
    for each in record["nodes"]:
        each["machine"]["sysctls"] = node(record)["machine"]["sysctls"]
    (found,) = errors(record)
    assert found["node"] is None and found["message"].startswith("On kcp1, kcp2, kcp3: IP forwarding")


def test_two_faults_are_two_findings():
    record, other = recorded("program-flag"), recorded("manifest-copy")
    bystander = next(each for each in record["nodes"] if each is not node(record))
    bystander["machine"]["manifests"] = node(other)["machine"]["manifests"]
    assert {(each["node"], each["cause"]) for each in errors(record)} == {
        (record["victim"], "program-flag"),
        (bystander["hostname"], "manifest-copy"),
    }


def test_a_cause_on_one_node_does_not_account_for_another_nodes_failure():
    record = recorded("unknown")
    bystander = next(each for each in record["nodes"] if each is not node(record))
    bystander["machine"]["runtime"]["cgroup_driver"] = "systemd"
    assert {(each["node"], each["cause"]) for each in errors(record)} == {
        (record["victim"], "unknown"),
        (bystander["hostname"], "cgroup-driver"),
    }


def test_configure_writes_no_manifest_that_would_found_a_second_etcd():
    record = recorded("etcd-data-lost")
    node(record)["etcd_data"] = False
    node(record)["machine"]["absent"] = ["/etc/kubernetes/manifests/etcd.yaml"]
    for reached in (record["nodes"], [node(record)]):
        assert not causes.to_mend(Facts.model_validate(record["facts"] | {"nodes": reached}))


def test_a_name_from_a_guest_stays_one_word_in_a_fix():
    record, name = recorded("manifest-copy"), "a b'; echo $(id) {node}"
    node(record)["machine"]["manifests"] = {name: "etcd"}
    words = errors(record)[0]["fix"].split("`")[1].removeprefix("mv -t /var/tmp ")
    said = subprocess.run(["sh", "-c", f"printf '%s\\n' {words}"], capture_output=True, text=True, check=True)
    assert said.stdout == f"/etc/kubernetes/manifests/{name}\n"


def test_data_that_etcd_may_not_open_is_not_called_damaged():
    record = recorded("etcd-data-damaged")
    pod = node(record)["depth"]["pods"]["etcd"]
    pod["lines"] = [line.replace("walpb: crc mismatch", "wal: permission denied") for line in pod["lines"]]
    assert {each["cause"] for each in errors(record)} == {"unknown"}


def test_a_stopped_keepalived_does_not_account_for_an_api_server():
    record = recorded("unknown")
    node(record)["machine"]["units"]["keepalived"]["state"] = "inactive"
    assert {each["cause"] for each in errors(record)} == {"unknown", "service-stopped"}


def test_with_no_rule_a_stopped_pods_last_words_are_shown():
    record = recorded("corefile")
    for each in record["nodes"]:
        if pod := each["depth"]["pods"].get("coredns"):
            pod["lines"] = ["something new"]
    found = errors(record)
    assert {each["cause"] for each in found} == {"unknown"} and "ended with: something new" in found[0][
        "message"
    ]


def test_a_rule_for_other_traffic_is_not_blamed_for_the_pods():
    record = recorded("guest-firewall-forward")
    node(record)["depth"]["filters"][0]["drops"] = ["ct state invalid drop"]
    assert {each["cause"] for each in errors(record)} == {"unknown"}


@pytest.mark.parametrize(
    ("name", "in_vain"),
    [("cgroup-driver", True), ("kubelet-flag", True), ("sandbox-image", False), ("unknown", False)],
)
def test_with_no_rule_a_wait_ends_only_for_the_kubelet_or_a_control_plane_pod(name, in_vain):
    record = recorded(name)
    stuck = causes.stuck(Facts.model_validate(record["facts"] | {"nodes": record["nodes"]}))
    assert [(each.node, each.cause) for each in stuck] == [(record["victim"], "unknown")] * in_vain


def test_a_service_that_configure_has_yet_to_start_is_no_fault():
    record = recorded("service-disabled")
    node(record)["configured"] = False
    node(record)["machine"]["units"]["keepalived"]["state"] = "inactive"
    assert causes.matches(Facts.model_validate(record["facts"] | {"nodes": record["nodes"]})) == []
