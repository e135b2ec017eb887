import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from omnia_guest.core import files, paths
from omnia_guest.core.findings import Failure, Stage


def test_a_failed_staging_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), files.staged(tmp_path / "out") as folder:
        (folder / "half").write_text("x")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_scratch_sweeps_a_killed_runs_folder_but_not_a_live_one(tmp_path):
    (tmp_path / ".partial-killed").mkdir()
    with files.scratch(tmp_path) as first, files.scratch(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first, second}


def test_a_held_lock_is_refused_then_free(tmp_path):
    def take():
        return files.lock(tmp_path / "lock", stage=Stage.INPUT, timeout=0)

    with take(), pytest.raises(Failure, match="Another run"), take():
        pass
    with take():
        assert (tmp_path / "lock").exists()


def test_write_replaces_and_sets_the_mode(tmp_path):
    files.write(tmp_path / "a", "old")
    files.write(tmp_path / "a", "new", mode=0o600)
    assert [(each.read_text(), each.stat().st_mode & 0o777) for each in tmp_path.iterdir()] == [
        ("new", 0o600)
    ]


@pytest.mark.timeout(60)
def test_a_folder_can_be_staged_inside_a_scratch_folder(tmp_path):
    with files.scratch(tmp_path) as work:
        with files.staged(work / "candidate") as folder:
            (folder / "disk").write_text("whole")
        assert (work / "candidate/disk").read_text() == "whole"


def test_runs_at_once_never_sweep_each_others_folders(tmp_path):
    def use(number):
        with files.scratch(tmp_path) as folder:
            (folder / "mine").write_text(str(number))
            return int((folder / "mine").read_text())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(400))) == list(range(400))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_write_sweeps_a_killed_one_but_neither_a_live_one_nor_a_users_file(
    tmp_path, monkeypatch, unnamed_files
):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    for name in (".partial-0123456789ab", ".partial-notes"):
        (tmp_path / name).write_text("x")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: files.write(tmp_path / "a", "whole"), range(100)))
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "a": "whole",
        ".partial-notes": "x",
    }


def test_the_state_folder_is_private_whatever_first_writes_there(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "above/state"))
    before = os.umask(0)
    try:
        files.write(paths.state_dir() / "keys/a", "x")
    finally:
        os.umask(before)
    assert [each.stat().st_mode & 0o777 for each in (tmp_path / "above", paths.state_dir())] == [0o775, 0o700]


@pytest.mark.parametrize(("before", "after"), [(0o777, 0o700), (0o711, 0o711), (0o1777, 0o1777)])
def test_a_state_folder_keeps_its_mode_unless_all_may_change_it(tmp_path, before, after):
    tmp_path.chmod(before)
    files.make_private_folder(tmp_path)
    assert tmp_path.stat().st_mode & 0o7777 == after
