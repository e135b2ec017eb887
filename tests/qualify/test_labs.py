import json
import subprocess

import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.qualify.lab import labs

from tests.support import run_cli


def nothing(provider, remembered):
    raise AssertionError("nothing was remembered")


def dead_lab(name, **changes):
    lab = labs.Lab(name)
    lab.folder.mkdir(parents=True)
    ledger = {"format": 1, "name": name, "owner": 1 << 30, "provider": "libvirt"} | changes
    (lab.folder / "lab.json").write_text(json.dumps(ledger))
    return lab


def test_a_new_lab_sweeps_killed_ones_and_leaves_living_ones():
    dead = dead_lab("dead")
    with labs.claim("first", "libvirt", nothing) as first, labs.claim(None, "libvirt", nothing) as second:
        assert labs.existing() == [first, second]
        assert not dead.folder.exists()
        with pytest.raises(Failure, match="exists already"), labs.claim("first", "libvirt", nothing):
            pass
        assert first.folder.exists()
    assert labs.existing() == []


def test_what_a_lab_remembered_is_cleaned_even_after_an_error():
    cleaned = []
    with (
        pytest.raises(KeyboardInterrupt),
        labs.claim("a", "libvirt", lambda *both: cleaned.append(both)) as lab,
    ):
        lab.remember("network", "1234")
        raise KeyboardInterrupt
    assert cleaned == [("libvirt", {"network": "1234"})]


@pytest.mark.parametrize("ledger", [None, "", "{}", '{"name": "other", "owner": 1, "provider": "libvirt"}'])
def test_down_refuses_a_folder_that_it_cannot_account_for(ledger):
    folder = labs.Lab("mystery").folder
    folder.mkdir(parents=True)
    (folder / "thesis.txt").write_text("keep me")
    if ledger is not None:
        (folder / "lab.json").write_text(ledger)
    ran = run_cli("release", "lab", "down", "mystery", "--json")
    assert (ran.code, ran.errors[0]["stage"]) == (9, "provider")
    with labs.claim(None, "libvirt", nothing):
        assert (folder / "thesis.txt").read_text() == "keep me"


def test_down_spares_a_stranger_with_the_owners_id_and_other_labs():
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            ours, other = dead_lab("ours", owner=stranger.pid), dead_lab("other")
            assert run_cli("release", "lab", "down").code == 2  # which one?
            assert run_cli("release", "lab", "down", "ours").code == 0
            assert (ours.folder.exists(), other.folder.exists(), stranger.poll()) == (False, True, None)
        finally:
            stranger.kill()


@pytest.mark.parametrize("name", ["../x", "", "A B", "x" * 21])
def test_a_name_cannot_leave_the_labs_folder(name):
    with pytest.raises(Failure, match="cannot name a lab"):
        labs.Lab(name)
