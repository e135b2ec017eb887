"""A suite's file: what it becomes, and what is refused before any boot."""

from pathlib import Path

import pytest
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.qualify.checks import CHECKS
from omnia_guest.qualify.scenarios import custom, suites

from tests.support import run_cli

EXAMPLE = Path(__file__).parents[2] / "examples/suite/site-checks.yml"
HEAD = "name: own\nscenarios:\n  - name: one\n"


def test_the_example_has_our_checks_and_its_own():
    suite = custom.choose(str(EXAMPLE))
    scsi, cluster = suite.scenarios
    assert (scsi.guests, cluster.guests) == (
        [suites.USUAL.but(disk_controller="virtio-scsi")],
        [suites.USUAL],
    )
    assert (list(scsi.own), cluster.own["workloads"].pytest) == (["root-on-scsi"], "test_workloads.py")
    assert set(suite.custom.files) == {"site-checks.yml", "test_workloads.py"}
    assert not suite.sized and set(custom.FOLLOWS) <= set(CHECKS)


def test_the_lab_leaves_vcpus_that_a_suite_gives(tmp_path):
    files.write(path := tmp_path / "s.yml", HEAD + "    guests: {vcpus: 2}\n    checks: [boot]\n")
    assert custom.load(path).sized


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        ("checks:\n      - boot\n      - bot", 6, "no check of ours"),
        ("checks:\n      - boot\n      - refused", 6, "no check of ours"),
        ("checks:\n      - boot\n      - boot", 6, "twice"),
        ("checks:\n      - {name: x, run: 'true'}", 5, "needs boot"),
        ("checks:\n      - boot\n      - cis", 6, "needs configure"),
        ("checks:\n      - boot\n      - clones-differ", 6, "at least 2"),
        ("checks:\n      - boot\n      - agent-restricted", 6, "needs the guest agent"),
        ("checks:\n      - boot\n      - {name: configure, run: 'true'}", 6, "one of our checks"),
        ("checks:\n      - boot\n      - {name: validate, seconds: 5}", 6, "takes no settings"),
        ("checks:\n      - boot\n      - {name: x, run: a, pytest: good.py}", 6, "both"),
        ("checks:\n      - boot\n      - {name: x, run: a, guests: kcp2}", 6, "not there"),
        ("checks:\n      - boot\n      - {name: x, runs: a}", 6, "not a known key"),
        ("checks:\n      - boot\n      - {name: x, pytest: none.py}", 6, "cannot be read"),
        ("checks:\n      - boot\n      - {name: x, pytest: ../outside.py}", 6, "outside"),
        ("checks:\n      - boot\n      - {name: x, pytest: link.py}", 6, "through the link"),
        ("checks:\n      - boot\n      - {name: x, pytest: broken.py}", 2, "not Python"),
        ("checks: [boot]\nfiles: [key]", 1, "private key"),
        ("checks: [boot, {name: x, run: 'echo END PRIVATE KEY-----'}]", 4, "private key"),
        ("checks: [boot, {name: x, run: 'if true; then'}]", 4, "not bash"),
        ("checks: [boot, {name: x, run: '# later'}]", 4, "not bash"),
        ("checks: [boot, {name: x, pytest: s.yml}]", 4, "no Python file"),
        ("checks: [boot, {name: x, pytest: 'good.py::test_a'}]", 4, "no single test"),
        ("checks: [boot, {name: x, pytest: helpers}]", 4, "no file named test_"),
        ("checks: [boot, secure_boot]", 4, "lower-case letters"),
        ("checks: [boot]\n    guests: {cpu_flags: [avx2, a b]}", 5, "'a b' is not the name of a CPU flag"),
        ("checks: [boot, configure, api-broken]", 4, "at least 3"),
        ("checks: [boot]\n    guests: {vcpus: 1}", 5, "at least 2"),
        ("checks: [boot]\nfiles: [large]", 5, "8 MiB"),
        ("checks: [boot]\n    guests: 2", 5, "number of guests"),
        ("checks: [boot]\n    guests:\n      - seed: none", 6, "nobody can log in"),
        ("checks: [boot]\n    guests:\n      - seed_bus: ide", 6, "no IDE"),
        ("checks: [boot]\n    guests:\n      - machine: z80", 6, "q35"),
        ("checks: [boot]\n  - name: one\n    checks: [boot]", 5, "Two scenarios"),
    ],
)
def test_a_bad_suite_is_refused_with_its_line(tmp_path, rest, line, words):
    folder = tmp_path / "suite"
    contents = {"s.yml": f"{HEAD}    {rest}\n", "good.py": "", "broken.py": "\ndef (", "../outside.py": ""}
    for name, text in (
        contents | {"key": "-----BEGIN PRIVATE KEY-----", "large": "", "helpers/a.py": ""}
    ).items():
        files.write(folder / name, text)
    with (folder / "large").open("w") as large:
        large.truncate(9 << 20)
    (folder / "link.py").symlink_to("../outside.py")
    with pytest.raises(Failure, match=words) as refused:
        custom.load(folder / "s.yml")
    assert [each.line for each in refused.value.findings] == [line]


def test_a_suite_cannot_take_the_name_of_ours(blank, tmp_path):
    files.write(path := tmp_path / "s.yml", HEAD.replace("own", "full") + "    checks: [boot]\n")
    ran = run_cli(
        "release", "qualify", blank, "--key", tmp_path / "keys/release.key", "--suite", path, "--json"
    )
    assert (ran.code, ran.errors[0]["line"]) == (2, 1)


def test_an_archive_gives_back_only_what_the_record_names(tmp_path):
    suite = custom.load(EXAMPLE)
    files.write(archive := tmp_path / "suite.tar", suite.archive())
    assert custom.of_record(suite.custom, archive) == suite
    assert custom.of_record(suite.custom, archive).path == Path(EXAMPLE.name)
    files.write(archive, suite.archive().replace(b"import json", b"import this"))
    with pytest.raises(Failure, match="does not hold the suite"):
        custom.of_record(suite.custom, archive)
