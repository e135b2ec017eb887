import errno
import subprocess
from pathlib import Path

import pytest
from omnia_guest.builder import candidate as builder
from omnia_guest.evidence import layout, publish, report
from omnia_guest.qualify import doctor, pipeline

from tests.support import add_record, make_candidate, make_release, run_cli


def test_a_release_under_one_development_key_verifies_and_says_so(tmp_path):
    release, key = make_release(tmp_path)
    said = run_cli("guest", "verify", release.parent / "latest", "--key", key, "--json").json
    assert (said["ok"], said["grade"], said["vulnerabilities"]["status"]) == (
        True,
        "development",
        "not scanned",
    )
    assert "a supplied signing key" in said["missing"]


def test_each_file_covers_only_what_came_before(production):
    _, release = production
    listed = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=release, capture_output=True, text=True, check=True
    )
    covered = {line.removesuffix(": OK") for line in listed.stdout.splitlines()}
    (link,) = (f"evidence/{path.name}" for path in release.glob("evidence/publish.*.link"))
    assert set(layout.file_names(release)) - covered == {layout.CHECKSUMS, link, layout.RELEASE}


def test_a_refused_publish_keeps_the_last_good_release(team):
    first = team.candidate()
    good = team.published(first)
    one_disk = team.candidate("4.0.0")
    (one_disk / layout.raw("4.0.0")).unlink()
    for ran, reason in [
        (team.publish(first), "exists already"),
        (team.publish(good), "is a published release"),
        (team.publish(team.candidate("2.0.0", verdict="failed")), "no qualified record"),
        (team.publish(team.candidate("3.0.0"), key="qualify"), "not trusted for the role release"),
        (team.publish(one_disk), "raw.zst is missing"),
    ]:
        assert (ran.code, reason in ran.errors[0]["message"]) == (3, True), ran.out
    assert sorted(path.name for path in good.parent.iterdir()) == [".lock", "latest", good.name]
    assert (good.parent / "latest").resolve() == good


def test_a_full_disk_leaves_no_half_release(team, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device", "report.html")

    monkeypatch.setattr(report, "render", full)
    assert "No space" in team.publish(team.candidate()).errors[0]["message"]
    assert [path.name for path in (team.folder / "dist").iterdir()] == [".lock"]


def test_changing_the_candidate_afterwards_leaves_the_release_alone(team):
    candidate = team.candidate()
    release = team.published(candidate)
    with (candidate / layout.qcow2("1.0.0")).open("a") as disk:
        disk.write("booted")
    assert team.verify(release).code == 0


def test_approvals_are_not_lost_by_publishing_without_their_keys(team):
    trust = team.trust_file("no-approvers.yml", product=[], validation=[])
    ran = team.publish(team.approved(team.candidate()), trust=trust)
    assert (ran.code, "No trusted key can check" in ran.errors[0]["message"]) == (3, True)


@pytest.mark.parametrize("version", ["../x", "a b", "-1", "1*"])
def test_a_version_cannot_be_a_path_or_a_pattern(tmp_path, version):
    with pytest.raises(Exception, match="cannot name a release"):
        make_release(tmp_path, version)


def test_only_old_development_releases_are_pruned(tmp_path):
    named, _ = make_release(tmp_path, "1.0.0")
    made = [make_release(tmp_path, publish.development_version("1.1.0"))[0] for _ in range(4)]
    assert [path.exists() for path in (named, *made)] == [True, False, True, True, True]


def test_a_release_of_the_first_format_still_verifies():
    """Its disks are a few bytes of text, and its record and scan are fixtures. Never make it again."""
    sample = Path(__file__).with_name("format-1")
    said = run_cli("guest", "verify", sample / "release", "--trust", sample / "trust.yml", "--json").json
    assert (said["ok"], said["grade"], said["vulnerabilities"]["found"]) == (True, "production", 1)


def test_a_development_run_publishes_under_a_suffix_with_a_key_of_its_own(tmp_path, monkeypatch):
    """Stand-ins build and boot."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        builder, "build", lambda settings, out, signer: make_candidate(out, signer, settings.version)
    )
    monkeypatch.setattr(
        pipeline, "qualify", lambda out, suite, signer, **_: add_record(out, signer, suite=suite)
    )
    monkeypatch.setattr(doctor, "judge", lambda _: [])
    said = run_cli(
        "release", "run", "--grade", "development", "--version", "1.2.3", "--logs", "logs", "--json"
    ).json
    assert (said["version"][:10], said["records"][0]["suite"], said["next"]) == ("1.2.3-dev.", "smoke", [])
    assert run_cli("guest", "verify", "dist/latest", "--key", ".keys/release.pub").code == 0
