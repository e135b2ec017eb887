import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnia_guest.core.findings import Failure
from omnia_guest.inventory import rows, table, values
from omnia_guest.inventory.mapping import read_mapping

from tests.inventory.files import HEADER, MAPPING

CLEAN = [
    ("cn1", "192.0.2.31", "b0:7b:25:00:0a:01", "slurm_node", "SU1"),
    ("kcp1", "192.0.2.11", "52:54:00:0a:00:11", "service_kube_control_plane", "grp3"),
    ("kcp2", "192.0.2.12", "52:54:00:0a:00:12", "service_kube_control_plane", "grp3"),
    ("kcp3", "192.0.2.13", "52:54:00:0a:00:13", "service_kube_control_plane", "grp4"),
    ("kw1", "192.0.2.21", "b0:7b:25:00:0a:02", "service_kube_node", "grp5"),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapping") / "map.csv"

    def reader(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_mapping(path)

    return reader


def nodes(mapping):
    return [(row.hostname, str(row.address), row.mac, row.role, row.group) for row in mapping.rows]


def refused(read, content):
    with pytest.raises(Failure) as failure:
        read(content)
    return [each for each in failure.value.findings if each.severity == "error"]


SAVED = {
    "sep": "sep=;\n" + MAPPING.replace(",", ";"),
    "windows-1252": ("Café cluster,,\n" + MAPPING).encode("cp1252"),
    "spaces": MAPPING.replace(",", " ,\u00a0"),
    "header words": MAPPING.replace(HEADER, HEADER.replace("_", " ").title()),
    "commented header": f"# {MAPPING}",
    "comments": "# HOSTNAME,ADMIN_IP,FUNCTIONAL_GROUP_NAME\n" + MAPPING + '#os_x86_64,"g,,,old,,192.0.2.11\n',
    "short rows": MAPPING.replace(",,\n", "\n"),
    "long rows": MAPPING.replace(",,\n", ",,,,,\n"),
    "joined files": MAPPING.replace("service_kube_node", f"{HEADER}\nservice_kube_node"),
    "kept as text": MAPPING.replace(",52:54", ",'52:54").replace("192.0.2.21", '="192.0.2.21"'),
    "a note of two lines": MAPPING.replace("BMC_IP", "BMC_IP,NOTE").replace("11,,\n", '11,,,"new,\nrack"\n'),
    "2.3 columns": MAPPING.replace("BMC_IP", "BMC_IP,IB_NIC_NAME,IB_IPV4,IB_IPV6,XNAME"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_reads_like_the_clean_file(read, form):
    mapping = read(SAVED[form])
    assert (nodes(mapping), mapping.warnings) == (CLEAN, [])


@settings(max_examples=60)
@given(
    order=st.permutations(range(9)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    case=st.sampled_from([str.upper, str.lower, str.title]),
    above=st.lists(st.sampled_from([["Nodes, by rack; état"], [], [""] * 9]), max_size=3),
    blank_at=st.integers(1, 6),
)
def test_any_mix_of_saved_forms(read, order, delimiter, quoting, newline, encoding, case, above, blank_at):
    rows = [[line.split(",")[index] for index in order] for line in MAPPING.splitlines()]
    rows[0] = [case(name) for name in rows[0]]
    rows.insert(blank_at, [""] * 9)
    csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=newline).writerows(
        above + rows
    )
    mapping = read(out.getvalue().encode(encoding))
    assert nodes(mapping) == CLEAN
    assert mapping.rows[0].line == len(above) + 2 + (blank_at == 1)


@settings(max_examples=150)
@given(st.integers(0, len(MAPPING)), st.integers(0, 12), st.text(',;"\n#\0 \t.1a\u2028', max_size=4))
def test_a_damaged_file_is_read_or_refused(read, at, cut, junk):
    with suppress(Failure):
        assert len(read(MAPPING[:at] + junk + MAPPING[at + cut :]).rows) <= len(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        "52-54-00-0A-00-11",
        "5254.000a.0011",
        "5254000A0011",
        "52:54:0:a:0:11",
        "52 54 00 0a 00 11",
        "525400-0a0011",
    ],
)
def test_mac_spellings(text):
    assert values.mac(text) == "52:54:00:0a:00:11"


@pytest.mark.parametrize(
    "text", ["5.25400123E11", "52:54:00:0a:00", "5:254:00:0a:00:11", "xx:yy:zz:aa:bb:cc"]
)
def test_what_only_looks_like_a_mac(text):
    with pytest.raises(ValueError, match="twelve hex digits"):
        values.mac(text)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (
            "service_kube_control_plane_first_rhel_10_0_x86_64",
            ("service_kube_control_plane", "rhel", "x86_64"),
        ),
        ("Login_Compiler_Node_AARCH64", ("login_compiler_node", None, "aarch64")),
        ("os_futureos_12_x86_64", ("os", "futureos", "x86_64")),
        ("fg_web_tier_2_rhel_10_2_x86_64", ("fg_web_tier_2", "rhel", "x86_64")),
        ("fg_web_tier_2_x86_64", ("fg_web_tier_2", None, "x86_64")),
        ("slurm_node", ("slurm_node", None, None)),
    ],
)
def test_group_names(name, parts):
    assert rows.parse_group(name) == parts


def test_all_errors_at_once_with_line_and_column(read):
    text = MAPPING.replace("cn1,", "cn_1,").replace("kcp2", "KCP1").replace("2.21", "2.13")
    found = refused(read, text + "os_x86_64,g,,,os1,,192.0.2.010,,\n")
    places = [(2, "HOSTNAME"), (4, "HOSTNAME"), (6, "ADMIN_IP"), (7, "ADMIN_IP")]
    assert sorted((each.line, each.column) for each in found) == places
    assert all(each.file.endswith("map.csv") and each.fix for each in found)


def test_bad_and_repeated_macs_and_mistyped_roles_are_warnings(read):
    text = MAPPING.replace("00:0a:01", "gg:0a:01").replace("00:12,", "00:11,")
    mapping = read(text.replace("plane_x86_64,grp4", "plain_x86_64,grp4") + "Total,5\n")
    assert [row.mac for row in mapping.rows[:3]] == [None, "52:54:00:0a:00:11", "52:54:00:0a:00:11"]
    assert sorted(each.line for each in mapping.warnings) == [2, 4, 5, 7]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("SERVICE_TAG,HOSTNAME,ADMIN_MAC,ADMIN_IP,BMC_IP\nT,n1,,192.0.2.1,\n", "pre-2.0"),
        ("MAC,Hostname,IP\n52:54:00:00:00:01,n1,192.0.2.1\n", "pre-2.0"),
        ("SERVICE_TAG,GROUP_NAME,FUNCTIONAL_GROUP_NAME\nT,SU1,os_x86_64\n", "no HOSTNAME column"),
        (MAPPING.replace("BMC_IP", "admin_ip"), "appears twice"),
        (MAPPING.replace("2.11,,", '2.11,,"'), "quotation mark"),
        (MAPPING.replace(",,,kcp2", ",,kcp2"), "8 cells and the header 9"),
        (MAPPING + "os_x86_64;g;;;os1;;192.0.2.40;;\n", "1 cells"),
        (HEADER, "No node follows"),
        ("", "No header"),
        (b"PK\x03\x04\x00\x00", "save as CSV"),
        (HEADER + "\n" + "x" * 20_000, "longer than the limit"),
        pytest.param(HEADER + "\nx" * (table.MAX_ROWS + 1), "limit of 200,000", id="rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_their_cause(read, content, words):
    first = refused(read, content)[0]
    assert words in f"{first.message} {first.fix}"


@pytest.mark.slow
def test_the_stated_number_of_rows_is_read(read):
    rows = (
        f"slurm_node_x86_64,SU{n // 500},,,n{n},02{n:010x},10.{n >> 16}.{n >> 8 & 255}.{n & 255},,"
        for n in range(table.MAX_ROWS)
    )
    mapping = read("\n".join([HEADER, *rows]))
    assert (len(mapping.rows), mapping.warnings) == (table.MAX_ROWS, [])
