import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.evidence import keys, layout, publish
from omnia_guest.evidence.trust import Trust

from tests.support import add_record, make_candidate, make_release, run_cli


@pytest.fixture
def release(tmp_path):
    return make_release(tmp_path)


def verify(folder, key):
    return run_cli("guest", "verify", folder, "--key", key, "--json")


def test_a_published_release_verifies_at_development_grade(release):
    ran = verify(release[0].parent / "latest", release[1])
    assert (ran.code, ran.json["grade"]) == (0, "development")
    assert "a supplied signing key" in ran.json["missing"]


def test_each_changed_file_is_named(release):
    for name in layout.file_names(release[0]):
        path = release[0] / name
        original = path.read_bytes()
        path.write_bytes(original + b"x")
        ran = verify(*release)
        assert (ran.code, [each["file"] for each in ran.errors]) == (3, [str(path)])
        path.write_bytes(original)


def test_added_and_missing_files_are_named_together(release):
    (release[0] / "extra").write_text("x")
    (release[0] / "seed.iso").unlink()
    assert [each["field"] for each in verify(*release).errors] == ["extra", "seed.iso"]


def test_another_key_is_refused(release, tmp_path):
    keys.generate(tmp_path / "other.key")
    assert "not signed by a key trusted" in verify(release[0], tmp_path / "other.pub").errors[0]["message"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"verdict": "failed"}, "no qualified record"), ({"disk_sha256": "0" * 64}, "another disk")],
)
def test_a_refused_publish_keeps_the_last_good_release(release, tmp_path, changes, reason):
    signer = keys.load_signer(tmp_path / "keys/release.key")
    add_record(make_candidate(tmp_path / "next", signer, "2.0.0"), signer, **changes)
    with pytest.raises(Failure, match=reason):
        publish.publish(tmp_path / "next", tmp_path / "dist", signer, Trust.of_key(signer.public))
    assert (tmp_path / "dist/latest").resolve() == release[0]


def test_a_record_with_a_skipped_scenario_cannot_say_qualified(tmp_path):
    signer = keys.generate(tmp_path / "a.key")
    with pytest.raises(ValueError, match="all of them passed"):
        scenarios = [{"name": "a", "result": "skipped", "seconds": 0}]
        add_record(make_candidate(tmp_path / "c", signer), signer, scenarios=scenarios)


def test_only_old_development_releases_are_pruned(tmp_path):
    named, _ = make_release(tmp_path, "1.0.0")
    made = [make_release(tmp_path, publish.development_version("1.1.0"))[0] for _ in range(4)]
    assert [path.exists() for path in (named, *made)] == [True, False, True, True, True]
