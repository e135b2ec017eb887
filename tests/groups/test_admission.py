"""The workers' group before any guest is touched: its gate, its nodes, its seeds and its files."""

import subprocess
from pathlib import Path

import pytest
from omnia_guest.configure import groups
from omnia_guest.configure.groups.service_kube_node.readiness import Seen, judge
from omnia_guest.profiles import catalog
from omnia_guest.qualify.scenarios import groups as scenarios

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


def test_a_group_is_its_own_files_alone():
    further = {path.stem for path in catalog.group_files()} - {catalog.FIRST_GROUP}
    assert further == set(groups.names()) - {catalog.FIRST_GROUP} == set(scenarios.suites()) == {GROUP}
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
