"""The workers' group before any guest is touched: its gate, its nodes, its seeds and its files."""

import re
import subprocess
from pathlib import Path

import pytest
from omnia_guest.configure import groups
from omnia_guest.configure.groups.service_kube_node.readiness import Seen, judge
from omnia_guest.core import documents
from omnia_guest.profiles import catalog
from omnia_guest.qualify.checks import groups as checks
from omnia_guest.qualify.scenarios import groups as scenarios
from omnia_guest.qualify.scenarios import suites
from omnia_guest.qualify.scenarios.groups import service_kube_node as own_scenarios

from tests.evidence.making import FULL_STRENGTH, Team, ago
from tests.inventory.files import MAPPING
from tests.support import add_record, run_cli

GROUP = "service_kube_node"
VM = f"{GROUP}_x86_64,grp5,,,kw2,52:54:00:0a:00:22,192.0.2.22,,\n"


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def site(team, *, record=FULL_STRENGTH, roles=("product", "validation"), more="vms: [kw2]\n", cluster=""):
    candidate = team.approved(team.candidate())
    if record:
        add_record(candidate, team.signers["qualify"], group=GROUP, **record)
    assert [team.approve(candidate, role, "--group", GROUP).code for role in roles] == [0] * len(roles)
    (team.folder / "mapping.csv").write_text(MAPPING + VM)
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", team.folder / "id"], check=True)
    (path := team.folder / "site.yml").write_text(
        f"release: {team.published(candidate)}\ntrust: {team.trust}\nssh: {{identity: id}}\n"
        "omnia: {mapping: mapping.csv, authorized_keys: id.pub, address: 192.0.2.254}\n"
        f"cluster: {{vip: 192.0.2.10{cluster}}}\n{more}"
    )
    return lambda *words: run_cli("guest", *words, "--site", path, "--json")


@pytest.mark.parametrize("command", ["seed", "handoff", "validate", "configure", "status"])
@pytest.mark.parametrize(
    ("lacking", "words"),
    [
        ({"record": None, "roles": ()}, "a passed record"),
        ({"roles": ("product",)}, "the role validation"),
        ({"roles": ("validation",)}, "the role product"),
    ],
)
def test_it_is_refused_until_it_has_its_own_record_and_both_approvals(team, command, lacking, words):
    ran = site(team, **lacking)(command, "--group", GROUP)
    assert (ran.code, words in ran.errors[0]["message"]) == (8, True)


@pytest.mark.parametrize("weakness", [{"accelerator": "tcg"}, {"suite": "smoke"}, {"started": ago(200)}])
def test_a_weak_record_gives_workers_no_production_grade(team, weakness):
    ran = site(team, record=FULL_STRENGTH | weakness)("configure", "--group", GROUP)
    assert (ran.errors[0]["field"], f"for {GROUP}" in ran.errors[0]["message"]) == ("grade", True)


def test_only_the_named_vms_get_seeds_and_none_of_them_the_vip(team):
    run = site(team)
    assert run("seed").code == 0
    ran = run("seed", "--group", f"{GROUP}_x86_64")
    assert ([each["hostname"] for each in ran.json["seeds"]], "kw1" in ran.json["left_alone"]) == (
        ["kw2"],
        True,
    )
    lines = Path(ran.json["known_hosts"]).read_text().splitlines()
    hosts = {line.split(",")[0]: "192.0.2.10" in line.split()[0].split(",") for line in lines}
    assert hosts == {"kcp1": True, "kcp2": True, "kcp3": True, "kw2": False}


def test_the_owners_page_is_about_workers(team):
    path = Path(site(team)("handoff", "--group", GROUP).json["page"])
    page = path.read_text()
    assert path.name == f"handoff-{GROUP}.md"
    assert "1 VM for Omnia's Service Kubernetes workers" in page
    assert f"check-vm FILE --group {GROUP}`" in page
    assert not [word for word in ("etcd", "VRRP", "kcp1") if word in page]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("", "names no VM"),
        ("vms: [kw9]\n", "kw9"),
        ("vms: [kcp1]\n", "kcp1"),
        ("vms: [cn1]\n", "names no VM"),
    ],
)
def test_the_site_must_say_which_nodes_are_vms(team, more, words):
    ran = site(team, more=more)("configure", "--group", GROUP)
    assert (ran.errors[0]["stage"], words in ran.errors[0]["message"]) == ("input", True)


@pytest.mark.parametrize(
    ("words", "field"),
    [(("certs", "renew"), "group"), (("etcd", "defrag"), "group"), (("status", "--cis"), "cis")],
)
def test_the_control_planes_work_is_refused_for_workers(team, words, field):
    assert site(team)(*words, "--group", GROUP).errors[0]["field"] == field


@pytest.mark.parametrize(("prefix", "refused"), [(22, True), (21, False)])
def test_each_vm_needs_a_subnet_of_the_pod_network(team, prefix, refused):
    ran = site(team, more="vms: [kw1, kw2]\n", cluster=f", pod_cidr: 10.244.0.0/{prefix}")("seed")
    assert ["too small" in each["message"] for each in ran.errors] == [True] * refused


def test_a_lab_can_try_the_group_on_a_release_that_lacks_its_record(team):
    run = site(team, record=None, roles=())
    release = documents.read_yaml(team.folder / "site.yml").data["release"]
    ran = run("seed", "--group", GROUP, "--candidate", release)
    assert ran.code == 0 and {"group", "grade"} <= {each["field"] for each in ran.json["findings"]}


def test_what_kept_the_release_from_being_checked_is_named(team):
    run = site(team)
    Path(documents.read_yaml(team.folder / "site.yml").data["release"], "lock.json").write_text("{}")
    first, *others = run("seed", "--group", GROUP).errors
    assert first["stage"] == "scope" and "lock.json" in others[0]["message"]


def test_a_disk_stays_withdrawn_though_that_release_lacks_the_group(team):
    old = team.published(team.approved(team.candidate("0.9.0")))
    words = ["--reason", "It eats data.", "--key", team.key("release"), "--trust", team.trust]
    assert run_cli("release", "withdraw", old, *words, "--out", old / "supplements/recall").code == 0
    run, path = site(team), team.folder / "site.yml"
    path.write_text(re.sub("release: (.*)", rf"release: [\1, {old}]", path.read_text()))
    assert [each["field"] for each in run("seed", "--group", GROUP).errors] == ["withdrawn"]
    listed = run_cli("guest", "groups", old, "--trust", team.trust, "--json").json
    assert [each["field"] for each in listed["findings"]] == ["withdrawn"]


def test_a_groups_node_counts_hold_before_the_vms_exist(team, monkeypatch):
    (files := team.folder / f"{GROUP}.yml").write_text(
        next(path for path in catalog.group_files() if path.stem == GROUP)
        .read_text()
        .replace("node_counts: []", "node_counts: [2]")
    )
    bundled = [path for path in catalog.group_files() if path.stem != GROUP]
    monkeypatch.setattr(catalog, "group_files", lambda: [*bundled, files])
    (error,) = site(team)("handoff", "--group", GROUP).errors
    assert (error["message"], error["fix"]) == (f"The site lists 1 VMs of {GROUP}.", "List 2.")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"group": catalog.FIRST_GROUP}, "needs group"),
        ({"control_plane": 0}, "needs group"),
        ({"name": "bios"}, "Two"),
    ],
)
def test_a_groups_scenario_cannot_stand_in_for_another(monkeypatch, change, words):
    monkeypatch.setitem(own_scenarios.SUITES, "full", [own_scenarios.ONE_WORKER.model_copy(update=change)])
    with pytest.raises(ValueError, match=words):
        suites.every_scenario()


def test_a_groups_check_cannot_replace_another():
    with pytest.raises(ValueError, match="must rename kubelet-stopped"):
        checks.checks(["kubelet-stopped"])


def test_a_group_is_its_own_files_alone():
    further = {path.stem for path in catalog.group_files()} - {catalog.FIRST_GROUP}
    assert further == set(groups.names()) - {catalog.FIRST_GROUP} == set(scenarios.suites()) >= {GROUP}
    root = Path(__file__).parents[2]
    shared = (
        path for top in ("configure", "qualify", "evidence", "seed") for path in (root / top).rglob("*.py")
    )
    assert not [
        path for path in shared if GROUP in path.read_text() and GROUP not in str(path.relative_to(root))
    ]


@pytest.mark.parametrize(
    ("spoiled", "failed"),
    [
        ({}, set()),
        ({"stopped": ["kubelet"]}, {"services"}),
        ({"node": {}}, {"node_ready"}),
        ({"proxy": False}, {"kube_proxy"}),
        ({"pod": None}, {"probe_pod"}),
        ({"service": "bad address"}, {"service_dns"}),
        ({"fetched": {"to kcp1": ("probe-a", "no answer")}}, {"pod_traffic"}),
    ],
)
def test_each_readiness_check_can_fail(spoiled, failed):
    node = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    sound = Seen("kw2", [], node, True, "probe-b", "probe-a", {"to kcp1": ("probe-a", "probe-a")})
    checks = judge(Seen(**vars(sound) | spoiled), {"probe-a"})
    assert {each.name for each in checks if not each.passed} == failed
