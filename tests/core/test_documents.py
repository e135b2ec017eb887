import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omnia_guest.core import documents
from omnia_guest.core.findings import Failure


class Inner(documents.Model):
    size: int
    label: str = "plain"


class Outer(documents.Model):
    items: list[Inner]


def load(tmp_path, data):
    (tmp_path / "a.yml").write_bytes(data.encode() if isinstance(data, str) else data)
    return documents.load(tmp_path / "a.yml", Outer)


def refusal(tmp_path, data):
    with pytest.raises(Failure) as failure:
        load(tmp_path, data)
    return failure.value.findings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_saved_forms_read_alike(tmp_path, encoding):
    text = "items:\r\n  - size: 1\r\n    label: café\r\n"
    assert load(tmp_path, text.encode(encoding)).items == [Inner(size=1, label="café")]


def test_all_errors_come_at_once_with_their_place(tmp_path):
    found = refusal(tmp_path, "items:\n  - size: big\n  - size: 2\n    lable: x\n")
    assert [(each.field, each.line, each.column) for each in found] == [
        ("items[0].size", 2, 5),
        ("items[1].lable", 4, 5),
    ]
    assert found[1].fix == "Did you mean `label`?"


def test_yaml_1_1_surprises_stay_text(tmp_path):
    loaded = load(tmp_path, "items: [{size: 1, label: no}, {size: 1, label: 52:54:00}]")
    assert [item.label for item in loaded.items] == ["no", "52:54:00"]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "items: &loop [*loop]",
        "[" * 5000,
    ],
)
def test_aliases_and_nesting_cannot_blow_up(tmp_path, text):
    assert "counting aliases" in refusal(tmp_path, text)[0].message


@pytest.mark.parametrize(
    ("text", "fix"), [("items:\n\t- size: 1\n", "tabs"), ("items: []\nitems: []", "Keep one")]
)
def test_syntax_errors_name_the_line(tmp_path, text, fix):
    (finding,) = refusal(tmp_path, text)
    assert finding.line == 2
    assert fix in finding.fix


@given(st.text() | st.sampled_from(["52:54:00:12:34:56", "no", "1e3", "~", "{{ x }}"]))
def test_dumped_text_is_text_to_a_yaml_1_1_reader(text):
    assert yaml.safe_load(documents.dump_yaml({"key": [text]})) == {"key": [text]}
