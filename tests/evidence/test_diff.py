from omnia_guest.evidence import layout

from tests.evidence.making import BLKID, deb, finding, not_scanned, scan
from tests.support import run_cli


def pairs(changes):
    return {each["name"]: (each["a"], each["b"]) for each in changes}


def test_each_kind_of_change_is_listed(team):
    def widen(folder):
        path = folder / layout.profile_file("portable-x86-64")
        path.write_text(path.read_text().replace("[q35]", "[q35, virt]").replace("1.0.0", "1.1.0"))

    kept = deb("bash", "5")
    a = team.candidate("1.0", components=[kept, BLKID, deb("gone", "1")], scanned=scan(findings=[finding()]))
    b = team.candidate(
        "1.10",
        components=[kept, deb("libblkid1", "2.42-1"), deb("new", "1")],
        scanned=scan(findings=[finding("CVE-2", "low")]),
        fill=widen,
        accelerator="tcg",
    )
    command = ("release", "diff", team.published(a), team.published(b), "--trust", team.trust)
    said = run_cli(*command, "--json").json
    assert pairs(said["packages"]) == {
        "deb gone": ("1", None),
        "deb libblkid1": ("2.41-5", "2.42-1"),
        "deb new": (None, "1"),
    }
    assert pairs(said["vulnerabilities"]) == {
        "CVE-2000-0001 in util-linux": ("high", None),
        "CVE-2 in util-linux": (None, "low"),
    }
    assert pairs(said["profile"]) == {
        "version": ("1.0.0", "1.1.0"),
        "machine_types": (["q35"], ["q35", "virt"]),
    }
    assert [each["b"] - each["a"] for each in said["size"]] == [1, 1]
    assert list(pairs(said["verdicts"]).values()) == [("qualified (full, kvm)", "qualified (full, tcg)")]
    assert "2.42-1" in run_cli(*command).out


def test_a_release_that_was_not_scanned_has_not_fixed_anything(team):
    a, b = team.candidate("1", scanned=scan(findings=[finding()])), team.candidate("2", scanned=not_scanned())
    assert run_cli("release", "diff", a, b, "--json").json["vulnerabilities"] is None
    ran = run_cli("release", "diff", a, b)
    assert ("was not scanned" in ran.out, "No signature was checked" in ran.err) == (True, True)


def test_with_a_key_a_changed_release_is_refused(production, copy, tmp_path):
    team, changed = copy
    (changed / layout.COMPONENTS).write_text('{"format": 1, "components": []}')
    assert run_cli("release", "diff", production[1], changed, "--trust", team.trust).code == 3
    assert run_cli("release", "diff", production[1], tmp_path / "absent").code == 3
