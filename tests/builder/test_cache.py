import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from omnia_guest.builder.store import cache, pool
from omnia_guest.core.findings import Failure


class Maker:
    def __init__(self):
        self.runs = 0

    def __call__(self, out):
        self.runs += 1
        time.sleep(0.05)
        (out / "folder").mkdir()
        (out / "folder/file").write_text("made")
        (out / "link").symlink_to("folder")


def rewrite_keeping_the_time(result):
    before = (result / "folder/file").stat()
    (result / "folder/file").write_text("MADE")
    os.utime(result / "folder/file", ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_stage_runs_once_a_key_even_for_runs_at_the_same_time(tmp_path):
    stages, make = cache.Stages(tmp_path), Maker()
    with ThreadPoolExecutor(4) as runs:
        entries = list(runs.map(lambda key: stages.get("s", key, make), "aaab"))
    assert make.runs == 2
    assert len({entry.path for entry in entries}) == 2


@pytest.mark.parametrize(
    "damage",
    [
        rewrite_keeping_the_time,
        lambda result: (result / "folder/file").chmod(0o777),
        lambda result: (result / "folder/file").unlink(),
        lambda result: (result / "added").touch(),
        lambda result: (result.parent / cache.RECEIPT).write_text("{"),
    ],
)
def test_a_damaged_result_is_made_again(tmp_path, damage):
    stages, make = cache.Stages(tmp_path), Maker()
    damage(stages.get("s", "a", make).path)
    assert (stages.get("s", "a", make).path / "folder/file").read_text() == "made"
    assert make.runs == 2


def test_an_interrupted_stage_leaves_nothing(tmp_path):
    def interrupted(out):
        (out / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.Stages(tmp_path).get("s", "a", interrupted)
    assert [path.name for path in tmp_path.iterdir()] == ["locks"]


GOOD = hashlib.sha256(b"good").hexdigest()


def test_the_pool_refuses_a_download_with_another_digest():
    with pytest.raises(Failure, match="thing does not have the digest"):
        pool.obtain("thing", GOOD, lambda to: to.write_bytes(b"evil"))
    assert list(pool.folder().iterdir()) == []


def test_a_damaged_file_is_fetched_again_but_never_offline():
    path = pool.obtain("thing", GOOD, lambda to: to.write_bytes(b"good"))
    path.chmod(0o644)
    path.write_bytes(b"rot!")
    with pytest.raises(Failure, match="offline"):
        pool.obtain("thing", GOOD, pytest.fail, offline=True)
    assert pool.obtain("thing", GOOD, lambda to: to.write_bytes(b"good")).read_bytes() == b"good"
