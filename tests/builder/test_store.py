"""The `pool` and `cache` commands."""

import hashlib
import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnia_guest.builder import transfer
from omnia_guest.builder.sources.lock import Lock, Program
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.builder.store import cache, pool, pruning
from omnia_guest.core.findings import Failure

from tests.support import run_cli

CONTENTS = [b"first" * 1000, b"second" * 1000]


def pooled(data):
    return pool.obtain("thing", hashlib.sha256(data).hexdigest(), lambda to: to.write_bytes(data))


@pytest.fixture
def exported(tmp_path):
    programs = [Program(name="kubelet", sha256=pooled(data).name, size=len(data)) for data in CONTENTS]
    pooled(b"of another lock")
    lock = Lock(epoch=1, kubernetes="1.34.3", debian=(), conda=(), programs=programs)
    transfer.export(lock, [], BuildSettings(offline=True), tmp_path / "pool.tar")
    shutil.rmtree(pool.folder())
    return tmp_path / "pool.tar"


def in_pool():
    return sorted(path.read_bytes() for path in pool.folder().glob("*"))


def test_an_exported_pool_brings_the_locks_files_and_no_others(exported):
    assert run_cli("release", "pool", "import", exported, "--json").json["files"] == 2
    assert in_pool() == CONTENTS


@pytest.mark.parametrize(
    ("damage", "said", "kept"),
    [
        (lambda data: data.replace(b"firstfirst", b"FIRSTfirst", 1), "lacks 1 of its 2", 1),
        (lambda data: data[:9000], "cut short", 1),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "newer format", 0),
        (lambda data: b"", "not an exported pool", 0),
    ],
)
def test_a_damaged_pool_is_refused_and_its_sound_files_are_kept(exported, damage, said, kept):
    exported.write_bytes(damage(exported.read_bytes()))
    ran = run_cli("release", "pool", "import", exported, "--json")
    assert ran.code == 3
    assert said in ran.errors[0]["message"]
    assert len(in_pool()) == kept
    assert set(in_pool()) <= set(CONTENTS)


def stage(name, age=0):
    def fill(out):
        (out / "file").write_bytes(b"x" * 100_000)

    home = cache.Stages(cache.folder()).get(name, "key", fill).path.parent
    os.utime(home, (time.time() - age,) * 2)


def left():
    return [
        item.path.name.partition("-")[0] if item.kind == "stage" else item.kind for item in pruning.items()
    ]


def test_pruning_takes_the_stage_used_longest_ago_and_downloads_last():
    os.utime(pooled(CONTENTS[0]), (1, 1))
    for name, age in (("reused", 300), ("old", 200), ("new", 100), ("reused", 0)):
        stage(name, age)
    assert run_cli("release", "cache", "show", "--json").json["stages"]["count"] == 3
    assert run_cli("release", "cache", "prune", "--limit", "250K", "--json").json["removed"] == 1
    assert left() == ["new", "reused", "download"]
    assert run_cli("release", "cache", "prune", "--limit", "0", "--json").json["bytes"] == 0
    assert left() == []


def test_a_build_prunes_neither_its_own_stages_nor_while_another_runs():
    stage("old", 100)
    stage("own")
    with pruning.using():
        pruning.after_build(1, time.time() - 50)
        with pytest.raises(Failure, match="Another run"):
            pruning.prune(0, wait=0)
    assert left() == ["old", "own"]
    pruning.after_build(1, time.time() - 50)
    assert left() == ["own"]


def test_sizes():
    sizes = [pruning.parse_size(text, "") for text in ("0", "20G", "1.5 gb", "2GiB", "500M")]
    assert sizes == [0, 20 * 10**9, 1_500_000_000, 2 * 2**30, 500 * 10**6]
    assert run_cli("release", "cache", "prune", "--limit", "-1").code == 2


@settings(max_examples=50)
@given(st.text("0123456789.,-KMGiB ", max_size=8))
def test_any_text_is_a_size_or_is_refused(text):
    try:
        assert pruning.parse_size(text, "--limit") >= 0
    except Failure as failure:
        assert failure.findings[0].field == "--limit"
