"""Repeats, shards, history and consent, with a scripted lab. test_own_suite.py boots the real disk."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from omnia_guest.core import files
from omnia_guest.evidence.release import history
from omnia_guest.evidence.statements.attempts import Attempt
from omnia_guest.evidence.statements.record import Check
from omnia_guest.qualify.recording import parts
from omnia_guest.qualify.runner import session
from omnia_guest.qualify.runner.results import Outcome
from omnia_guest.qualify.scenarios import suites

from tests.support import make_candidate, run_cli

SUITE = """\
name: own
scenarios:
  - {name: a, checks: [boot, {name: mine, run: "true"}]}
  - {name: b, checks: [boot]}
"""


@pytest.fixture
def lab(tmp_path, signer, monkeypatch):
    """`fails` holds, for each coming run, the check that fails in it or what is raised."""
    monkeypatch.chdir(tmp_path)
    files.write(tmp_path / "own.yml", SUITE)
    made = SimpleNamespace(
        fails=[], accelerator="tcg", ran=[], candidate=make_candidate(tmp_path / "c", signer)
    )

    def run(release, trust, scenarios, workdir, options):
        fault = made.fails.pop(0) if made.fails else None
        if isinstance(fault, BaseException):
            raise fault
        made.ran.append(options.files)
        files.write(junit := workdir / f"lab-{len(made.ran)}/junit.xml", "<testsuites/>")
        plan = SimpleNamespace(workdir=junit.parent, junit=junit, provider="libvirt", adjustments={})
        plan.accelerator, plan.exhibits = made.accelerator, lambda name: junit.parent / name
        outcomes = []
        for each in scenarios:
            results = {name: "failed" if name == fault else "passed" for name in each.checks}
            checks = [
                Check(name=name, scenario=each.name, result=result, seconds=len(made.ran), detail="<b>")
                for name, result in results.items()
            ]
            outcomes.append(Outcome(each, checks, 1))
        return session.Run(plan, outcomes, {}, datetime.now(UTC), 1)

    def command(verb, words, code=0, candidate=made.candidate):
        ran = run_cli("release", verb, candidate, *words.split(), "--key", "keys/release.key", "--json")
        assert ran.code == code, ran.json["findings"]
        return ran

    monkeypatch.setattr(session, "run", run)
    made.command = command
    return made


def verdicts(folder):
    found = (json.loads(path.read_text()) for path in folder.glob("records/*/record.json"))
    return {(each["platform"], each["suite"]): each["verdict"] for each in found if each["scenarios"]}


def test_a_suite_of_ones_own_stands_beside_ours_and_qualifies_nothing(lab):
    lab.command("qualify", "--suite own.yml")
    assert verdicts(lab.candidate) == {("libvirt", "own"): "passed"}
    refused = run_cli("release", "publish", lab.candidate, "--key", "keys/release.key", "--json")
    assert refused.code == 3
    lab.command("qualify", "--suite smoke")
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml", 3)
    assert verdicts(lab.candidate) == {("libvirt", "own"): "failed", ("libvirt", "smoke"): "qualified"}
    assert lab.command("history", "").json["flaky"] == 1


def test_a_pass_after_a_failure_hides_nothing(lab, tmp_path):
    lab.fails = [None, "mine", None]
    record = lab.command("qualify", "--suite own.yml --repeat 3", 3).json["record"]
    assert [(each["run"], each["result"]) for each in record["scenarios"] if each["name"] == "a"] == [
        *((1, "passed"), (2, "failed"), (3, "passed"))
    ]
    first, *others = lab.command("history", "--html page.html").json["checks"]
    assert (first["check"], first["flaky"], first["pass_rate"]) == ("mine", True, 2 / 3)
    assert first["seconds"] == {"least": 1, "median": 2, "most": 3}
    assert [(each["flaky"], each["passed"]) for each in others] == [(False, 3)] * 2
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<rect "), page.count(">flaky<"), "<b>" in page) == (9, 1, False)


def test_breaking_off_after_a_failure_keeps_it(lab):
    lab.fails = ["mine", KeyboardInterrupt()]
    run_cli(
        "release", "qualify", lab.candidate, "--key", "keys/release.key", "--suite", "own.yml", "--repeat", 3
    )
    assert verdicts(lab.candidate) == {("libvirt", "own"): "failed"}


@pytest.mark.parametrize("of", [1, 2, 3, 5])
def test_every_scenario_is_in_exactly_one_shard(of):
    full = suites.suite("full")
    names = [each.name for number in range(1, of + 1) for each in parts.shard(full, f"{number}/{of}")[0]]
    assert sorted(names) == sorted(each.name for each in full)


@pytest.mark.parametrize(
    "words",
    [
        "--shard 0/2",
        "--shard 3/2",
        "--shard 1/3",
        "--shard x",
        "--shard=",
        "--keep --repeat 2",
        "--out own.yml/x",
        "--scenario a --repeat 2",
    ],
)
def test_what_makes_no_sense_boots_nothing(lab, words):
    lab.command("qualify", f"--suite own.yml {words}", 2)
    assert not lab.ran


def test_the_full_suite_qualifies_only_once_all_its_shards_are_merged(lab, tmp_path):
    for number in (1, 2, 3):
        lab.command("qualify", f"--suite full --shard {number}/3")
        assert "qualified" not in verdicts(tmp_path / f"full-{number}-of-3").values()
    assert (
        "No shard holds"
        in lab.command("merge", "full-1-of-3 full-2-of-3 full-2-of-3", 3).errors[0]["message"]
    )
    assert not verdicts(lab.candidate)
    record = lab.command("merge", "full-1-of-3 full-2-of-3 full-3-of-3").json["record"]
    assert (record["verdict"], record["untested"], record["shard"]) == ("qualified", [], None)
    assert sorted(verdicts(lab.candidate).values()) == ["look-alike", "look-alike", "qualified"]
    assert {each["passed"] for each in lab.command("history", "full-1-of-3").json["checks"]} == {1}


def test_shards_that_do_not_belong_together_are_refused(lab, tmp_path, signer):
    lab.command("qualify", "--suite own.yml --shard 1/2")
    other = make_candidate(tmp_path / "other", signer, "2.0.0")
    lab.command("qualify", "--suite own.yml --shard 2/2 --out disk", candidate=other)
    lab.command("qualify", "--suite own.yml --out whole")
    lab.accelerator = "kvm"
    lab.command("qualify", "--suite own.yml --shard 2/2 --out kvm")
    lab.accelerator = "tcg"
    files.write(tmp_path / "own.yml", f"{SUITE}# edited\n")
    lab.command("qualify", "--suite own.yml --shard 2/2 --out edited")
    said = {"disk": "another disk", "whole": "not a shard", "kvm": "accelerator", "edited": "suite's files"}
    for folder, words in said.items():
        assert words in lab.command("merge", f"own-1-of-2 {folder}", 3).errors[0]["message"]


def test_a_shard_that_was_run_again_keeps_its_failure(lab):
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml --shard 1/2 --out first", 3)
    lab.command("qualify", "--suite own.yml --shard 1/2")
    lab.command("qualify", "--suite own.yml --shard 2/2")
    assert (
        lab.command("merge", "first own-1-of-2 own-2-of-2 --out all", 3).json["record"]["verdict"] == "failed"
    )
    assert (
        "also seen this suite fail"
        in lab.command("merge", "own-1-of-2 own-2-of-2 --out rest").json["record"]["reason"]
    )
    # Left out, it is still in this lab's log of attempts.
    assert lab.command("merge", "own-1-of-2 own-2-of-2").json["record"]["verdict"] == "passed"
    assert lab.command("history", "").json["flaky"] == 1


def test_a_merge_keeps_every_runs_files_and_never_replaces_a_later_run(lab, tmp_path):
    for number in (1, 2):
        lab.command("qualify", f"--suite own.yml --repeat 2 --shard {number}/2")
    lab.command("merge", "own-1-of-2 own-2-of-2 --out all")
    assert len(list(tmp_path.glob("all/records/*/*junit.xml"))) == 4
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml", 3)
    assert "later run" in lab.command("merge", "own-1-of-2 own-2-of-2", 3).errors[0]["message"]


def test_older_shards_do_not_replace_a_merge_with_a_later_failure(lab):
    for number in (1, 2):
        lab.command("qualify", f"--suite own.yml --shard {number}/2")
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml --shard 1/2 --out again", 3)
    lab.command("merge", "own-1-of-2 own-2-of-2 again", 3)
    assert "later run" in lab.command("merge", "own-1-of-2 own-2-of-2", 3).errors[0]["message"]
    assert verdicts(lab.candidate) == {("libvirt", "own"): "failed"}


def test_a_failure_that_a_shards_lab_saw_reaches_another_machine(lab, tmp_path, monkeypatch):
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml --shard 1/2 --out lost", 3)
    for number in (1, 2):
        lab.command("qualify", f"--suite own.yml --shard {number}/2")
    assert lab.command("history", "own-1-of-2").json["flaky"] == 1
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "second"))
    assert "also seen" in lab.command("merge", "own-1-of-2 own-2-of-2 --out all").json["record"]["reason"]
    assert lab.command("history", "all").json["flaky"] == 1
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "third"))
    assert lab.command("history", "").json["flaky"] == 0
    lab.command("merge", "own-1-of-2 own-2-of-2")
    first = lab.command("history", "").json["checks"][0]
    assert (first["check"], first["passed"], first["failed"]) == ("mine", 1, 1)


def test_a_failed_shard_that_was_once_merged_stays_in_view(lab, tmp_path, monkeypatch):
    for machine, words, fails in (("x", "2/2", []), ("y", "1/2 --out bad", ["mine"]), ("z", "1/2", [])):
        monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / machine))
        lab.fails = list(fails)
        lab.command("qualify", f"--suite own.yml --shard {words}", 3 if fails else 0)
    lab.command("merge", "bad own-2-of-2 --out first", 3)
    assert "also seen" in lab.command("merge", "own-1-of-2 own-2-of-2 --out all").json["record"]["reason"]
    assert lab.command("history", "all").json["flaky"] == 1


def test_a_replay_that_passes_still_tells_of_the_failure(lab):
    lab.fails = ["mine"]
    lab.command("qualify", "--suite own.yml --shard 1/2 --out bad", 3)
    lab.command("qualify", "--suite own.yml --shard 2/2")
    words = ["--supplement", "bad", "--allow-code", "--out", "again", "--key", "keys/release.key"]
    run_cli("release", "replay", lab.candidate, *words)
    assert lab.command("history", "again").json["flaky"] == 1
    assert lab.command("merge", "again own-2-of-2 --out all").json["record"]["replay_of"] is None


@pytest.mark.parametrize("name", ["mine", "mine/t.test_x[swap: off]"])
def test_a_logged_failure_finds_its_check(name):
    about = dict.fromkeys(("record", "group", "verdict", "reason", "suite", "accelerator"), "")
    attempt = Attempt(**about, started=datetime.now(UTC), failed_checks=[f"a: {name}: x: [y]", f"a: {name}"])
    found = history._logged(SimpleNamespace(version="1", disk_sha256="0"), attempt)
    assert [(key.check, result.detail) for key, result in found] == [(name, "x: [y]"), (name, "")]


def test_a_logged_failure_with_no_digest_is_not_put_down_to_an_edit():
    runs = (("failed", None), ("passed", "digest"))
    results = [history.Result("1", "0", datetime.now(UTC), how, None, "", suite) for how, suite in runs]
    assert history.Row(history.Key("own", "tcg", "a", "mine"), results).flaky


def test_the_way_to_look_at_a_failure_works_as_printed(lab):
    lab.fails = ["mine"]
    fix = lab.command("qualify", "--suite own.yml --repeat 2 --out run", 3).errors[0]["fix"]
    assert [each["name"] for each in lab.command("qualify", fix.split("`")[3]).json["scenarios"]] == ["a"]


def test_the_page_is_not_written_into_what_is_signed(lab):
    lab.command("qualify", "--suite own.yml --out run")
    for page in ("c/page.html", "run/records/page.html"):
        assert lab.command("history", f"run --html {page}", 2).errors[0]["field"] == "html"
    lab.command("history", "run")


@pytest.mark.parametrize("out", ["", "--out elsewhere"])
def test_a_check_that_was_mended_is_not_flaky(lab, tmp_path, out):
    lab.fails = ["mine"]
    lab.command("qualify", f"--suite own.yml {out}", 3)
    files.write(tmp_path / "own.yml", SUITE.replace("true", "exit 0"))
    lab.command("qualify", "--suite own.yml")
    first = lab.command("history", "").json["checks"][0]
    assert (first["check"], first["pass_rate"], first["flaky"]) == ("mine", 0.5, False)


def test_a_recorded_suites_code_runs_only_with_its_signature_and_consent(lab, tmp_path):
    lab.command("qualify", "--suite own.yml --out run")
    (tmp_path / "own.yml").unlink()
    assert lab.command("replay", "--supplement run", 2).errors[0]["field"] == "allow-code"
    assert len(lab.ran) == 1
    assert lab.command("replay", "--supplement run --allow-code").json["differences"] == []
    assert lab.ran[1] == {"own.yml": SUITE.encode()}
    (archive,) = tmp_path.glob("run/records/*/suite.tar")
    archive.write_bytes(archive.read_bytes().replace(b"true", b"evil"))
    lab.command("replay", "--supplement run --allow-code", 3)
    assert len(lab.ran) == 2


def test_our_records_replay_without_consent_and_say_what_was_left_out(lab, tmp_path):
    lab.command("qualify", "--suite smoke")
    lab.command("qualify", "--suite own.yml")
    ran = lab.command("replay", "")
    assert [each["suite"] for each in ran.json["records"]] == ["smoke"]
    assert [each["field"] for each in ran.json["findings"]] == ["allow-code"]


def test_a_further_group_gets_a_record_of_its_own_which_replays(lab, tmp_path):
    worker = "--group service_kube_node"
    lab.command("qualify", f"{worker} --suite full --shard 1/1")
    record = lab.command("merge", "full-1-of-1").json["record"]
    assert (record["group"], record["verdict"]) == ("service_kube_node", "qualified")
    assert run_cli("release", "publish", lab.candidate, "--key", "keys/release.key", "--json").code == 3
    lab.command("qualify", "--suite smoke")
    again = lab.command("replay", "").json
    ran = {each["group"]: [scenario["name"] for scenario in each["scenarios"]] for each in again["records"]}
    assert ran == {"service_kube_control_plane": ["one-node"], "service_kube_node": ["one-worker"]}
    assert again["differences"] == []
    for words in ("--group slurm_node", f"{worker} --suite own.yml"):
        assert [each["field"] for each in lab.command("qualify", words, 2).errors] == ["group"]
