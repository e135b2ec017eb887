"""These run as root and, in CI, also as an ordinary user."""

import os
import subprocess
import sys

import pytest
from omnia_guest.builder.rootfs import elements, ownership
from omnia_guest.builder.store import cache, tree
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.core.process import namespaces

from tests.builder.test_elements import root_element

AWKWARD = """
mkdir -p var/lib/etcd/member efi sealed
echo data >var/lib/etcd/member/db; ln var/lib/etcd/member/db twin; ln -s twin link
chown -Rh 999:65534 var/lib/etcd link; chmod 700 var/lib/etcd
echo x | tee sudo closed sealed/file plain $'odd\\n-name'; chmod 4755 sudo; chmod 0 closed; chmod 555 sealed
chown 5:6 $'odd\\n-name'; chgrp 4 var/log; chmod 2755 var/log
"""
LIST = "find . -printf '%p %U:%G %m %y\\n' | sort"


def seen_by_root(folder, script):
    argv = [*namespaces.as_root(), "bash", "-c", script]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=True).stdout


def build(tmp_path, work, script):
    source = elements.read(root_element(tmp_path, script))
    return elements.run([source], ["site"], work, 1000, {}, tmp_path / ownership.ARCHIVE)


def test_the_cache_holds_the_users_own_files_and_the_disk_gets_the_guests_owners(tmp_path):
    with ownership.workspace(tmp_path) as work:
        build(tmp_path, work, f"{AWKWARD}\n{LIST} >{tmp_path}/made").rename(tmp_path / "tree")
        kept = tree.describe(tmp_path / "tree")
        ownership.restore(tmp_path, work / "owned")
        made = (tmp_path / "made").read_text().splitlines()
        assert set(made) <= set(seen_by_root(work / "owned", LIST).splitlines())
        assert "./var/lib/etcd 999:65534 700 d" in made
        assert seen_by_root(work / "owned", "test twin -ef var/lib/etcd/member/db && cat twin") == "data\n"
    assert {(uid, gid, mode & 0o6400) for _, mode, uid, gid, _ in kept.values()} == {
        (os.geteuid(), os.getegid(), 0o400)
    }
    assert tree.describe(tmp_path / "tree") == kept
    assert not work.exists()


def test_a_failed_build_leaves_nothing_that_its_user_cannot_remove(tmp_path):
    with pytest.raises(Failure), ownership.workspace(tmp_path / "cache") as work:
        build(tmp_path, work, f"{AWKWARD}\nfalse")
    assert list((tmp_path / "cache").iterdir()) == []


def test_what_a_killed_build_left_is_swept(tmp_path):
    (left := tmp_path / ".partial-killed").mkdir()
    seen_by_root(left, f"mkdir -p var/log\n{AWKWARD}")
    with files.scratch(tmp_path):
        assert not left.exists()


def test_another_users_stage_is_made_again(tmp_path, monkeypatch):
    stages, runs = cache.Stages(tmp_path), []

    def make(out):
        runs.append((out / "file").write_text(""))

    stages.get("base", "0" * 32, make)
    stages.get("base", "0" * 32, make)
    assert len(runs) == 1
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    stages.get("base", "0" * 32, make)
    assert len(runs) == 2


def test_the_setting_that_forbids_user_namespaces_is_named():
    # The limit is set in a namespace of the test's own. In it, the caller is an ordinary user.
    code = "from omnia_guest.core.process import namespaces; namespaces.require(other_users=False)"
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps -all "$@"'
    enter = [
        "unshare",
        "--user",
        "--map-user=1000",
        "--map-group=1000",
        "--keep-caps",
        "sh",
        "-c",
        script,
        "-",
    ]
    ran = subprocess.run([*enter, sys.executable, "-c", code], capture_output=True, text=True)
    assert "user.max_user_namespaces is 0" in ran.stderr
