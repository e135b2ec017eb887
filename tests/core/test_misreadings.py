"""Files that are valid in their syntax, and would be read as something that nobody meant."""

import random

import pytest
from omnia_guest.configure.images import manifests
from omnia_guest.core import documents
from omnia_guest.core.findings import Failure
from omnia_guest.core.text import read_text
from omnia_guest.inventory.mapping import read_mapping

from tests.core.test_slips import ADDON, KINDS
from tests.inventory.files import MAPPING, NETWORK_SPEC, SITE
from tests.support import run_cli

NODE = "cluster: {vip: 192.0.2.10}\nnodes: [{hostname: kcp1, address: 192.0.2.11}]\n"
SECRET = 'apiVersion: v1\nkind: Secret\nmetadata: {name: demo}\nstringData: {password: "pässwörd"}\n'


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file"

    return save


def refusals(load, path):
    with pytest.raises(Failure) as failure:
        load(path)
    assert all(each.stage == "input" and each.fix for each in failure.value.findings)
    return [(each.line, each.message) for each in failure.value.findings]


def test_each_key_that_sets_nothing_is_named(save):
    text = "ssh: {user:admin}\nnetwork: {prefix:23, gateway:192.0.2.1, dns: 192.0.2.2, 192.0.2.3}\n" + NODE
    ran = run_cli("guest", "inventory", "--site", save(text), "--json")
    named = sorted((each["line"], each["message"].split("`")[1]) for each in ran.errors)
    assert ran.code == 2
    assert named == [(1, "user:admin"), (2, "192.0.2.3"), (2, "gateway:192.0.2.1"), (2, "prefix:23")]


@pytest.mark.parametrize(
    ("kind", "text", "line", "said"),
    [
        ("site", f"{NODE}netwrok:", 3, "not a known key"),
        ("site", f"{NODE}ssh:\n  usr:", 4, "not a known key"),
        ("site", f"{NODE}network: {{dhcp}}", 3, "stands alone"),
        ("site", f"{NODE}network: {{ntp: [true]}}", 3, "ntp[0] must be text"),
        ("site", f"{NODE}network: {{ntp: [a.example, null]}}", 3, "ntp[1] is empty"),
        ("site", f"{NODE}network: {{ntp: None}}", 3, "DNS name"),
        ("site", f"{NODE}ssh: {{port: true}}", 3, "whole number"),
        ("site", f"{NODE}ssh: {{port: &yes true}}", 3, "whole number"),
        ("site", f"{NODE}format: true", 3, "whole number"),
        ("site", f"{NODE}ssh: {{authorized_keys: [file file]}}", 3, "names 2"),
        ("site", f"# Z\xfcrich\n{NODE}".encode("cp1252") + "state: größe".encode(), 4, "garbled"),
        ("topology", "overrides:\n  node002: {skip:true}", 2, "lacks a space"),
        ("topology", "overrides:\n  node002: {skip}", 2, "stands alone"),
        ("topology", "overrides:\n  node002:", 2, "is empty"),
        ("settings", "compute: {services: munge, slurmd}", 1, "`slurmd` stands alone"),
        ("settings", "compute: {max_unavailable:10}", 1, "lacks a space"),
        ("settings", "compute: {failure_budget: true}", 1, "whole number"),
        ("settings", "compute: {drain_seconds: 1.000}", 1, "whole number"),
        ("settings", "compute:\n  checks:\n    - a\n     - b", 3, "swallows"),
        ("settings", "slurm:\n  test_job: 'a\n  test_user: b'", 2, "closes only on line 3"),
        ("settings", "compute: {mounts: [/home /scratch]}", 1, "commas"),
        ("policy", "format: 1\nthreshold: high\nlicences: {allow: [], deny: [A-* B-*]}", 3, "not one"),
        ("network_spec", NETWORK_SPEC.replace("router", "ruoter"), 5, "`router` is not set"),
        ("network_spec", NETWORK_SPEC.replace("    dns", "  dns"), 8, "YAML"),
        ("add-on", b"# Z\xfcrich\n" + SECRET.encode(), 1, "not valid UTF-8"),
        ("add-on", SECRET.encode("cp1252"), 4, "not valid UTF-8"),
        ("add-on", SECRET.replace("password: ", "password:"), 4, "lacks a space"),
        ("add-on", SECRET + SECRET.replace("demo", "other"), 7, "set twice"),
        ("add-on", ADDON.replace("Deployment", "deployment"), 2, "`Deployment`"),
    ],
    ids=lambda value: value if value in KINDS else "",
)
def test_it_is_refused_at_its_line(save, kind, text, line, said):
    ((found, message),) = refusals(KINDS[kind][0], save(text))
    assert (found, said in message) == (line, True), message


@pytest.mark.parametrize(
    ("kind", "empty", "clean"),
    [
        ("site", f"{NODE}network:\nssh: {{port: , user:}}", NODE),
        ("settings", "compute:\n  groups:\n    gpu:", "compute: {groups: {gpu: {}}}"),
    ],
)
def test_a_known_key_may_be_left_empty(save, kind, empty, clean):
    assert KINDS[kind][0](save(empty)) == KINDS[kind][0](save(clean))


@pytest.mark.parametrize("load", [documents.read_yaml, manifests.read])
@pytest.mark.parametrize(
    "text",
    ["%YAML 1.3\n---\na: b", "%YAML 2.0\n---\na: b", 'a: "\\U99999999"', 'a: "\\U00110000"', "a: \x01"],
)
def test_what_trips_the_parser_has_a_place(save, load, text):
    ((line, message),) = refusals(load, save(f"# a comment\n{text}"))
    assert (line, message.startswith("Not valid YAML")) == (2, True)


@pytest.mark.parametrize(
    "value",
    ["!!int x", "!!bool x", "!!binary é", "!!set 1", '"\\ud800"', '"\\0"', "!!omap [1]", "{[[a]]: b}"],
)
def test_a_value_that_cannot_be_built_has_a_place(save, value):
    assert refusals(KINDS["site"][0], save(f"{NODE}ssh: {{port: {value}}}"))[0][0] == 3


def test_stray_quotes_name_both_lines(save):
    ((line, message),) = refusals(read_mapping, save(MAPPING.replace("grp3", '"')))
    assert (line, "from line 3 runs on to line 4" in message) == (3, True)


def test_a_quote_that_ends_a_line_does_not_take_the_next_row(save):
    text = (
        'HOSTNAME,ADMIN_IP,FUNCTIONAL_GROUP_NAME,GROUP_NAME\na,192.0.2.1,slurm_node,"\nb,",slurm_node,SU1\n'
    )
    assert refusals(read_mapping, save(text))[0][0] == 2


@pytest.mark.parametrize("columns", [range(9), (0, 1, 4, 6), (4, 6, 0, 1), (0, 4, 6)], ids=str)
def test_two_stray_quotes_lose_no_row(save, columns):
    table = [[line.split(",")[index] for index in columns] for line in MAPPING.splitlines()]
    clean = [(row.hostname, row.address) for row in read_mapping(save(MAPPING)).rows]
    chance = random.Random(1)
    for _ in range(150):
        cells = [list(row) for row in table]
        for row in chance.choices(cells[1:], k=2):
            index = chance.randrange(len(row))
            row[index] = chance.choice(['"{}', '{}"', '"']).format(row[index])
        text = "".join(",".join(row) + "\n" for row in cells)
        try:
            assert [(row.hostname, row.address) for row in read_mapping(save(text)).rows] == clean, text
        except Failure as failure:
            assert failure.findings[0].line


@pytest.mark.parametrize("mac", ["13:00:00:00:02:11", "ff:ff:ff:ff:ff:ff", "00:00:00:00:00:00"])
def test_a_mac_that_no_nic_has_is_a_warning(save, mac):
    path = save(MAPPING.replace("52:54:00:0a:00:11", mac))
    ran = run_cli("guest", "inventory", "--mapping", path, "--json")
    found = [(each["severity"], each["line"], each["found"]) for each in ran.json["findings"]]
    assert (ran.code, found) == (0, [("warning", 3, mac)])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_no_text_is_taken_for_another_encoding(save, encoding):
    signs = [
        "Zürich",
        "€",
        "\xa0",
        "°",
        "±±±",
        "—",
        *([] if encoding == "cp1252" else ["✓", "東京", "🔒", "──"]),
    ]
    for text in (f"{start}{sign}\n" for start in ("a: b", "a: bc", SITE, MAPPING) for sign in signs):
        assert read_text(save(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_add_on_in_unicode_arrives_whole(save, encoding):
    assert manifests.read(save(SECRET.encode(encoding))).text == SECRET


def test_a_kind_in_full_width_letters_is_refused(tmp_path):
    kind = "".join(chr(ord(letter) + 0xFEE0) for letter in "Pod")
    (tmp_path / "a.yml").write_text(
        f"apiVersion: v1\nkind: {kind}\nmetadata: {{name: a}}\n", encoding="utf-8"
    )
    with pytest.raises(Failure, match="`Pod` is"):
        manifests.read(tmp_path / "a.yml")
