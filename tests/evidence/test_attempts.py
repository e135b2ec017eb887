import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from omnia_guest.evidence import layout
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.statements import record
from omnia_guest.qualify.recording import records

from tests.evidence.making import FULL_STRENGTH, ago
from tests.support import add_record, run_cli

FAILED = {
    "verdict": "failed",
    "reason": "the scenario boot failed",
    "checks": [{"name": "ssh", "scenario": "boot", "result": "failed", "detail": "<no answer>"}],
}


def store(team, candidate, model, **changes):
    """As the lab does at the end of a run."""
    made = record.Record.model_validate(model.model_dump() | {"started": ago(0)} | changes)
    records.store(candidate, made, team.signers["qualify"], more={"console.json": made.verdict})
    return made


def delete(candidate, made):
    (candidate / layout.record_bundle(made.name)).unlink()
    shutil.rmtree(record.folder(candidate, made))


def failures(ran):
    assert ran.code == 0, ran.out
    return [each["message"] for each in ran.json["findings"] if each["field"] == "attempts"]


@pytest.fixture
def lab(team):
    candidate = team.candidate()
    return candidate, verify.verify_candidate(candidate, team.trusted).records[0]


@pytest.mark.parametrize("fate", ["replaced", "deleted", "present"])
def test_a_failure_is_shown_to_approvers_and_readers(team, lab, fate):
    candidate, passed = lab
    failed = store(team, candidate, passed, platform="libvirt" if fate == "replaced" else "proxmox", **FAILED)
    if fate == "replaced":
        store(team, candidate, passed)
    elif fate == "deleted":
        delete(candidate, failed)
    (said,) = failures(run_cli("release", "advisories", "show", candidate, "--trust", team.trust, "--json"))
    assert "the scenario boot failed; boot: ssh: <no answer>" in said
    assert [failures(team.approve(candidate, role)) for role in ("product", "validation")] == [[said]] * 2
    release = team.published(candidate)
    ran = team.verify(release)
    assert (failures(ran), ran.json["grade"]) == ([said], "production")
    assert [each["verdict"] for each in ran.json["attempts"]][:2] == ["qualified", "failed"]
    page = (release / layout.REPORT).read_text()
    assert ("Failed attempts" in page, "boot: ssh: &lt;no answer&gt;" in page) == (True, True)


def test_the_files_of_a_replaced_record_are_kept_and_signed(team, lab):
    candidate, passed = lab
    failed = store(team, candidate, passed, **FAILED)
    store(team, candidate, passed)
    kept = candidate / layout.attempt_folder(failed.attempt.label)
    assert (kept / "console.json").read_text() == '"failed"\n'
    (kept / "console.json").write_text("fine")
    assert "console.json differs" in team.publish(candidate).errors[0]["message"]
    shutil.rmtree(kept)
    assert len(failures(team.publish(candidate))) == 1


def test_the_lab_remembers_a_failure_on_another_copy(team, lab, tmp_path):
    candidate, passed = lab
    store(team, shutil.copytree(candidate, tmp_path / "thrown-away"), passed, **FAILED)
    store(team, candidate, passed)
    assert len(failures(team.publish(candidate))) == 1


@pytest.mark.parametrize("older", [False, True])
def test_a_deleted_or_older_log_costs_the_grade(team, lab, older):
    candidate, passed = lab
    log = candidate / layout.ATTEMPT_LOG
    before = log.read_bytes()
    delete(candidate, store(team, candidate, passed, **FAILED))
    store(team, candidate, passed)
    shutil.rmtree(log.parent)
    if older:
        log.parent.mkdir()
        log.write_bytes(before)
    (need,) = team.publish(team.approved(candidate)).json["missing"]
    assert "the whole log of attempts" in need


def test_a_failure_after_the_approvals_needs_new_ones_though_it_is_deleted(team, lab):
    candidate, passed = lab
    delete(team.approved(candidate), store(team, candidate, passed, platform="proxmox", **FAILED))
    assert ["a new approval" in each for each in team.publish(candidate).json["missing"]] == [True, True]


def test_the_log_of_another_disk_is_refused(team, lab):
    shutil.copy(team.candidate("2.0.0") / layout.ATTEMPT_LOG, lab[0] / layout.ATTEMPT_LOG)
    assert "the log of another disk" in team.publish(lab[0]).errors[0]["message"]


def test_a_failure_from_before_there_was_a_log_is_kept(team):
    candidate = team.candidate(**FAILED)
    shutil.rmtree((candidate / layout.ATTEMPT_LOG).parent)
    add_record(candidate, team.signers["qualify"], **FULL_STRENGTH)
    assert len(failures(team.publish(candidate))) == 1


def killed_before_rename(number, work):
    """Whether `work`, in a process of its own, got as far as that rename, and SIGKILL there."""
    if not (child := os.fork()):
        renames, replace = itertools.count(), os.replace
        os.replace = lambda *names: os.kill(os.getpid(), 9) if next(renames) == number else replace(*names)
        try:
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def test_a_kill_while_a_record_is_stored_blocks_nothing_and_publishes_nothing_unsigned(team, lab, tmp_path):
    candidate, passed = lab
    store(team, candidate, passed, platform="proxmox", **FAILED)
    left = set()
    for number in itertools.count():
        copy = shutil.copytree(candidate, tmp_path / f"copy-{number}")
        if not killed_before_rename(number, partial(store, team, copy, passed, platform="proxmox")):
            break
        unfinished = verify.verify_candidate(copy, team.trusted).unfinished
        left |= {name.split("/")[1] for name in unfinished}
        ran = team.publish(team.approved(copy))
        assert (len(failures(ran)), ran.json["grade"]) == (1, "production")
        assert not set(unfinished) & set(layout.file_names(Path(ran.json["release"])))
        shutil.rmtree(team.folder / "dist")
        for approval in copy.glob(layout.approval_bundle("*", "*")):
            approval.unlink()
        store(team, copy, passed, platform="proxmox")
        assert verify.verify_candidate(copy, team.trusted).unfinished == []
    assert left == {"attempts", passed.name.replace("libvirt", "proxmox")}


def test_a_file_added_to_a_signed_record_is_still_refused(team, lab):
    (record.folder(*lab) / "more.txt").write_text("x")
    assert "more.txt is not part" in team.publish(lab[0]).errors[0]["message"]
