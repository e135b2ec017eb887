"""What a disk can serve follows from its lock, and a lock from an older release still builds."""

import tarfile
from pathlib import Path

import pytest
from omnia_guest.builder import inputs
from omnia_guest.builder.rootfs import elements
from omnia_guest.builder.sources import lock, pins
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.core import files
from omnia_guest.core.findings import Failure

STORED = Path(__file__).parents[1] / "compatibility/stored/release-0.1.0.tar.xz"


@pytest.fixture
def older(tmp_path):
    with tarfile.open(STORED) as archive:
        member = next(each for each in archive if each.isfile() and each.name.endswith("/lock.json"))
        files.write(tmp_path / "lock.json", archive.extractfile(member).read())
    return tmp_path / "lock.json"


def features(path, without=None):
    """Of that lock, once it has all of today's packages but one."""
    given = lock.load(path)
    names = {name for source in elements.bundled() for name in source.packages()} - {without}
    debian = tuple(given.debian[0].model_copy(update={"name": name}) for name in names)
    newer = given.model_copy(update={"debian": debian, "conda": (*given.conda, pins.load().helm)})
    files.write_json(path, newer.model_dump())
    return inputs.settle(BuildSettings(lock=path)).features


def test_an_older_lock_is_taken_and_claims_only_what_it_has(older):
    assert inputs.settle(BuildSettings(lock=older)).features == ["iptables-proxy"]


def test_each_feature_needs_all_of_its_packages(older):
    assert features(older) == ["helm", "nfs", "iptables-proxy", "omnia-tools"]
    assert features(older, without="nfs-common") == ["helm", "iptables-proxy", "omnia-tools"]
    assert features(older, without="python3-pymysql") == ["helm", "nfs", "iptables-proxy"]


def test_a_lock_without_a_package_that_every_disk_needs_is_refused(older):
    with pytest.raises(Failure, match="containerd, which the lock does not hold"):
        features(older, without="containerd")


def test_a_package_is_not_optional_when_a_sites_element_asks_for_it(older, tmp_path):
    files.write(tmp_path / "site/package-installs.yaml", "jq:\n")
    with pytest.raises(Failure, match="jq, which the lock does not hold"):
        inputs.settle(BuildSettings(lock=older, elements=(tmp_path / "site",)))
