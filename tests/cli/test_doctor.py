import re
from dataclasses import replace
from pathlib import Path

from omnia_guest.qualify import doctor

from tests.support import run_cli


def test_a_missing_tool_comes_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = run_cli("release", "doctor", "--json")
    fixes = {each["field"]: each["fix"] for each in ran.errors}
    assert (ran.code, ran.json["accelerator"]) == (2, None)
    assert fixes["qemu-img"].endswith(" qemu-utils")


def test_too_little_memory_and_disk_are_both_named(tmp_path):
    host = replace(doctor.gather(tmp_path), memory_gib=1, disk_gib={"dist": 2}, root=True)
    assert [finding.field for finding in doctor.judge(host)] == ["memory", "disk"]


def test_make_installs_all_that_the_doctor_asks_for():
    installed = re.sub(
        "#.*", "", (Path(__file__).parents[2] / "host-packages/release.txt").read_text()
    ).split()
    assert set(doctor.TOOLS.values()) <= set(installed)
