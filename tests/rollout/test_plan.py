import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnia_guest.rollout.update.values import expand, fold

from tests.support import run_cli


def units(ran):
    assert ran.code == 0, ran.out
    return [(unit["name"], unit["nodes"]) for unit in ran.json["units"]]


def with_topology(desk, text):
    desk.write("topology.yml", text)
    return desk.run("plan --topology topology.yml")


def test_units_come_from_group_names_in_natural_order_and_servers_are_never_in_them(desk):
    ran = desk.run("plan")
    assert units(ran) == [("SU1", ["login1", "n1"]), ("SU2", ["n3", "n11"]), ("SU10", ["n10"])]
    assert [row["hostname"] for row in ran.json["protected"]] == ["ctl", "kube1"]


def test_a_topology_file_gives_ranges_order_domains_and_overrides(desk):
    text = """
        units:
          1: n[1,3], ctl
          east: {nodes: ["n[10-11]", LOGIN1], domain: e}
        order: [east]
        domains: {w: "n[1,3,11]", e: n10}
        overrides:
          login1: {skip: true}
          n11: {unit: 1}
    """
    ran = with_topology(desk, text)
    assert units(ran) == [("east", ["n10"]), ("1", ["n1", "n3", "n11"])]
    assert ran.json["untargeted"] == ["login1"]


@pytest.mark.parametrize(
    ("text", "node", "line", "words"),
    [
        ("units: {a: 'n[1,3,10],login1'}", "n11", 4, "in no SU"),
        (
            "units:\n a: n[1,3,10-11],login1\n b: n3",
            "n3",
            5,
            "a (topology.yml, line 2) and b (topology.yml, line 3)",
        ),
        ("units:\n a: n[1-3,10-11],login1", None, 2, "Not in the mapping file: n2."),
        ("units:\n 7: n[1-3,10-11],login1", None, 2, "Not in the mapping file: n2."),
        ("domains: {w: 'n[1,3,10],login1'}", "n11", 4, "in no domain"),
        ("domains: {w: 'n[1,3,10],login1', e: n11}", "n11", 4, "its SU, SU2, is in w"),
        ("domains: {w: 'n[1,3,10,11],login1', e: n11}", "n11", 4, "more than one domain"),
        ("order: [SU1,\n SU4]", None, 2, "no SU named SU4"),
        ("order: [SU1, SU1]", None, 1, "twice"),
        ("overrides: {n1: {unit: SU7}}", None, 1, "no SU named SU7"),
        ("units: {SU1: {domain: x}}", None, 1, "no domain named x"),
        ("units: {a: 'n[1-99999999999]'}", None, 1, "at most 100,000"),
        ("units: {a: '@compute'}", None, 1, "hostnames or ranges"),
    ],
)
def test_missing_double_or_inconsistent_membership_stops_and_names_the_row(desk, text, node, line, words):
    ran = with_topology(desk, text)
    (error,) = ran.errors
    assert (ran.code, error["node"], error["line"]) == (2, node, line)
    assert words in error["message"].replace(f"{desk.folder}/", "")


def test_an_su_may_span_domains_only_when_it_says_so(desk):
    text = "domains: {w: 'n[1,3,10],login1', e: n11}\nunits: {SU2: {spans_domains: true}}"
    groups = with_topology(desk, text).json["units"][1]["groups"]
    assert [(group["domain"], group["nodes"]) for group in groups] == [("w", ["n3"]), ("e", ["n11"])]


@pytest.mark.parametrize(("group", "words"), [("", "GROUP_NAME is empty"), ("su2", "differs only in case")])
def test_a_bad_group_name_is_placed_at_its_cell(desk, group, words):
    desk.mapping([*desk.rows, ("slurm_node_x86_64", group, "n4")])
    (error,) = desk.run("plan").errors
    assert (error["node"], error["line"], error["column"]) == ("n4", 9, "GROUP_NAME")
    assert words in error["message"]


def test_it_shows_what_each_node_gets(desk):
    own = desk.change() | {"update": {"remove": ["agent"]}}
    desk.sign(nodes={"n11,ctl": own})
    ran = desk.run("plan --update update.yml")
    assert [(group["nodes"], group["gets"]) for group in ran.json["units"][1]["groups"]] == [
        (["n3"], "agent 2"),
        (["n11"], "agent removed"),
    ]
    assert (units(ran)[0], ran.json["untargeted"]) == (("SU1", ["n1"]), ["login1"])
    assert [each["node"] for each in ran.json["findings"]] == ["ctl"]


def test_each_units_share_of_each_partition(desk):
    desk.write("nodes.conf", "NodeName=n[1,3] Features=big\nNodeName=n[10-11]  # racks 2 and 3\n")
    lines = [
        "Include nodes.conf",
        "NodeSet=big Feature=big",
        "PartitionName=DEFAULT Nodes=ALL",
        "PartitionName=all",
    ]
    desk.write("slurm.conf", "\n".join([*lines, "partitionname=fat \\", ' nodes="big,n10"']))
    assert desk.run("plan --slurm-conf slurm.conf").json["units"][1]["partitions"] == {
        "all": {"nodes": 2, "of": 4, "percent": 50},
        "fat": {"nodes": 1, "of": 3, "percent": 33.3},
    }
    assert "all 2/4 (50%), fat 1/3 (33.3%)" in run_cli("rollout", "plan", "--slurm-conf", "slurm.conf").out


def test_an_included_file_may_be_named_after_the_cluster(desk):
    desk.write("slurm.conf", "ClusterName=Snow\nInclude %c-nodes.conf\n")
    desk.write("snow-nodes.conf", "NodeName=n[1,3]\nInclude %c-partitions.conf\n")
    desk.write("snow-partitions.conf", "PartitionName=all Nodes=ALL\n")
    assert desk.run("plan --slurm-conf slurm.conf").json["units"][1]["partitions"] == {
        "all": {"nodes": 1, "of": 2, "percent": 50}
    }


def test_grp0_and_a_large_unit_warn_in_a_plan_and_stop_a_run(desk):
    desk.mapping([desk.rows[0], *(("slurm_node_x86_64", "grp0", f"n{index}") for index in range(3))])
    desk.sign()
    ran = desk.run("plan")
    assert (ran.code, ran.json["consents"]) == (0, ["allow-grp0", "allow-large-unit"])
    for flag, missing in [("--allow-grp0", "allow-large-unit"), ("--allow-large-unit", "allow-grp0")]:
        ran = desk.run(f"compute upgrade --update update.yml {flag}")
        assert (ran.code, [each["field"] for each in ran.errors]) == (2, [missing])


@given(st.sets(st.from_regex(r"[a-c]{1,2}[0-9]{0,3}(-ib[0-9])?", fullmatch=True), min_size=1))
def test_folding_and_expanding_agree(names):
    assert set(expand(fold(names))) == names


@given(st.text("n019[],- @/", max_size=12))
def test_any_range_is_read_or_refused_with_a_reason(text):
    try:
        assert expand(text)
    except ValueError as error:
        assert "range" in str(error)
