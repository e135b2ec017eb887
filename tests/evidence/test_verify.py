import os
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnia_guest.core.findings import Failure
from omnia_guest.evidence import layout
from omnia_guest.evidence.release import supplement, verify
from omnia_guest.evidence.signing import bundle, keys
from omnia_guest.evidence.statements import record

from tests.support import add_record, run_cli

QCOW2, RAW = layout.qcow2("1.0.0"), layout.raw("1.0.0")
RECORD = layout.record_bundle("libvirt-portable-x86-64-service_kube_control_plane")


def refused(ran):
    assert ran.code == 3, ran.out
    return [each["message"] for each in ran.errors]


def sign_again(path, signer, **changes):
    bundle.write(path, replace(bundle.read_unverified(path), **changes), signer)


def named(folder, trust):
    with pytest.raises(Failure) as failure:
        verify.verify_release(folder, trust)
    return [(each.stage, each.file) for each in failure.value.findings]


def test_each_changed_or_missing_file_is_named(copy):
    team, release = copy
    for name in layout.file_names(release):
        path = release / name
        original = path.read_bytes()
        path.write_bytes(original + b"x")
        assert named(release, team.trusted) == [("artifact", str(path))]
        path.unlink()
        if not layout.is_disk(name):
            assert named(release, team.trusted) == [("artifact", str(path))]
        path.write_bytes(original)
    assert team.verify(release).code == 0


def test_no_letter_of_the_release_statement_can_change(copy):
    """It is the one file that no digest covers."""
    team, release = copy
    path, trust = release / layout.RELEASE, team.trusted
    original = path.read_bytes()
    letters = [index for index, byte in enumerate(original) if not chr(byte).isspace()]

    @given(st.sampled_from(letters[:150] + letters[-350:]) | st.sampled_from(letters), st.integers(1, 127))
    @settings(max_examples=200)
    def check(index, mask):
        path.write_bytes(original[:index] + bytes([original[index] ^ mask]) + original[index + 1 :])
        assert named(release, trust) == [("artifact", str(path))]

    check()


def test_a_file_cut_or_changed_anywhere_is_named(copy):
    team, release = copy
    trust = team.trusted
    paths = [release / name for name in layout.file_names(release) if name != layout.RELEASE]

    @given(st.sampled_from(paths), st.integers(0, 999), st.booleans())
    @settings(max_examples=30)
    def check(path, thousandths, cut):
        original = path.read_bytes()
        at = len(original) * thousandths // 1000
        path.write_bytes(original[:at] + (b"" if cut else bytes([original[at] ^ 1]) + original[at + 1 :]))
        try:
            assert named(release, trust) == [("artifact", str(path))]
        finally:
            path.write_bytes(original)

    check()


def test_added_missing_and_swapped_files_are_named_together(copy):
    team, release = copy
    (release / "evidence/extra").write_text("x")
    (release / "seed.iso").unlink()
    (release / QCOW2).rename(release / "x")
    (release / RAW).rename(release / QCOW2)
    (release / "x").rename(release / RAW)
    ran = team.verify(release)
    assert (ran.code, [each["field"] for each in ran.errors]) == (3, ["extra", QCOW2, RAW, "seed.iso"])


@pytest.mark.parametrize("gone", [QCOW2, RAW])
def test_one_disk_format_is_enough_and_none_is_not(copy, gone):
    team, release = copy
    (release / gone).unlink()
    (kept,) = team.verify(release).json["disks"]
    (release / kept).unlink()
    assert len(refused(team.verify(release))) == 2
    assert verify.verify_release(release, team.trusted, disks=False).grade == "production"


def test_a_lone_disk_is_checked_under_any_name(copy, tmp_path):
    team, release = copy
    lone = (release / QCOW2).rename(tmp_path / "kcp1.img")
    (release / RAW).unlink()
    assert team.verify(release, "--disk", lone).json["disks"] == [QCOW2]
    lone.write_bytes(lone.read_bytes() + b"x")
    for path in (lone, release / "seed.iso", tmp_path / "absent", tmp_path):
        assert str(path) in refused(team.verify(release, "--disk", path))[0]


def test_signatures_are_checked_before_content(copy, tmp_path):
    _, release = copy
    (release / QCOW2).write_text("changed")
    keys.generate(tmp_path / "other.key")
    (message,) = refused(run_cli("guest", "verify", release, "--key", tmp_path / "other.pub", "--json"))
    assert "release.sigstore.json is not signed by a key trusted for the role release" in message


def test_a_lab_key_cannot_sign_a_release(copy):
    team, release = copy
    sign_again(release / layout.RELEASE, team.signers["qualify"])
    assert "trusted for the role release" in refused(team.verify(release))[0]


@pytest.mark.parametrize("role", ["build", "qualify", "product", "validation"])
def test_each_statement_needs_its_own_role(production, role):
    team, release = production
    trust = team.trust_file(f"without-{role}.yml", **{role: ["release"]})
    assert f"trusted for the role {role}" in refused(team.verify(release, trust=trust))[0]


def test_a_role_may_have_an_old_key_and_a_new(production):
    team, release = production
    trust = team.trust_file("rotated.yml", release=["build", "release"], build=["build", "product"])
    assert team.verify(release, trust=trust).json["grade"] == "production"


def test_a_wrong_predicate_type_is_refused(copy):
    team, release = copy
    sign_again(
        release / layout.RELEASE, team.signers["release"], predicate_type="https://slsa.dev/provenance/v1"
    )
    assert "has the predicate type https://slsa.dev" in refused(team.verify(release))[0]


@pytest.mark.parametrize("name", ["../outside", "evidence/../../outside", "{folder}/outside"])
def test_a_signed_path_cannot_leave_the_folder(copy, tmp_path, name):
    team, release = copy
    shutil.copy(release / "seed.iso", tmp_path / "outside")
    subjects = dict(bundle.read_unverified(release / layout.RELEASE).subjects)
    subjects[name.format(folder=tmp_path)] = subjects["seed.iso"]
    sign_again(release / layout.RELEASE, team.signers["release"], subjects=subjects)
    assert "a path that leaves the folder" in refused(team.verify(release))[0]


@pytest.mark.parametrize("name", [QCOW2, "seed.iso", layout.RELEASE, "evidence", "profiles"])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_links_and_pipes_are_never_read(copy, tmp_path, name, kind):
    team, release = copy
    moved = (release / name).rename(tmp_path / "moved")
    (release / name).symlink_to(moved) if kind == "link" else os.mkfifo(release / name)
    assert name in refused(team.verify(release))[0]


@pytest.mark.parametrize(
    "name", [RECORD, layout.VULNERABILITIES, layout.approval_bundle("service_kube_control_plane", "product")]
)
def test_evidence_of_another_disk_is_refused(team, name):
    ours, other = team.candidate(), team.approved(team.candidate("2.0.0"))
    shutil.copy(other / name, ours / name)
    (message,) = refused(team.publish(ours))
    assert message.startswith(str(ours / name))
    assert "another disk" in message


def test_a_record_of_another_profile_is_refused(team):
    assert "another profile" in refused(team.publish(team.candidate(profile_sha256="0" * 64)))[0]


def test_a_record_cannot_bring_in_other_files(team):
    candidate, name = team.candidate(), layout.group_file("login_node")
    shutil.copy(candidate / "seed.iso", candidate / name)
    subjects = {**bundle.read_unverified(candidate / RECORD).subjects, name: layout.digests(candidate)[name]}
    sign_again(candidate / RECORD, team.signers["qualify"], subjects=subjects)
    assert "outside its record" in refused(team.publish(candidate))[0]


def test_a_record_of_a_later_format_says_to_upgrade(team):
    candidate = team.candidate()
    predicate = bundle.read_unverified(candidate / RECORD).predicate | {"format": 2}
    sign_again(candidate / RECORD, team.signers["qualify"], predicate=predicate)
    assert "Upgrade" in team.publish(candidate).errors[0]["fix"]


def test_a_supplement_is_bound_to_the_disk_and_leaves_the_grade(production, tmp_path):
    team, release = production
    verified = verify.verify_release(release, team.trusted)
    later = verified.records[0].model_copy(update={"platform": "proxmox", "verdict": "failed"})
    out = supplement.prepare(tmp_path / "later", verified)
    record.write(out, later, team.signers["qualify"])
    said = team.verify(release, "--supplement", out).json
    assert (said["grade"], said["supplements"][0]["verdict"]) == ("production", "failed")

    (record.folder(out, later) / "record.json").write_text("{}")
    assert "record.json differs" in refused(team.verify(release, "--supplement", out))[0]
    record.write(out, later.model_copy(update={"disk_sha256": "0" * 64}), team.signers["qualify"])
    assert "another disk" in refused(team.verify(release, "--supplement", out))[0]
    for taken, reason in ((out, "not an empty folder"), (release / "later", "inside the release")):
        with pytest.raises(Failure, match=reason):
            supplement.prepare(taken, verified)


def test_a_record_with_a_skipped_scenario_cannot_say_qualified(team):
    with pytest.raises(ValueError, match="all of them passed"):
        scenarios = [{"name": "a", "result": "skipped", "seconds": 0}]
        add_record(team.candidate(), team.signers["qualify"], scenarios=scenarios)
