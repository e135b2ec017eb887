from types import SimpleNamespace

import pytest
from omnia_guest.configure.guests.release_gate import admit
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.evidence import layout
from omnia_guest.evidence.signing import bundle
from omnia_guest.profiles.catalog import FIRST_GROUP

from tests.inventory.files import SITE
from tests.support import add_record, run_cli

SECOND = "login_node"


def add_group_file(folder):
    first = (folder / layout.group_file(FIRST_GROUP)).read_text()
    files.write(folder / layout.group_file(SECOND), first.replace(FIRST_GROUP, SECOND))


def with_second(team, *, file=True, **record):
    candidate = team.candidate(fill=add_group_file if file else None)
    add_record(candidate, team.signers["qualify"], group=SECOND, **record)
    return candidate


def site(team, release, **more):
    values = {"release": [release], "key": None, "trust": team.trust, "lab_adjustments": [], "profile": None}
    return SimpleNamespace(**values | more)


def lacks(team, candidate):
    """What `groups` says is missing, having checked that the gate agrees."""
    release = team.published(candidate)
    first, second, *_ = run_cli("guest", "groups", release, "--trust", team.trust, "--json").json["groups"]
    assert (first["group"], first["qualified"], second["group"]) == (FIRST_GROUP, True, SECOND)
    if second["qualified"]:
        assert admit(site(team, release), group=SECOND, allow_development=True).group.name == SECOND
    else:
        with pytest.raises(Failure) as failure:
            admit(site(team, release), group=SECOND, allow_development=True)
        assert failure.value.findings[0].stage.exit_code == 8
    return second["missing"]


def test_a_second_group_with_every_piece_is_accepted(team):
    assert lacks(team, team.approved(with_second(team), "--group", SECOND)) == []


def test_not_without_its_group_file(team):
    candidate = with_second(team, file=False)
    assert team.approve(candidate, "product", "--group", SECOND).code == 8
    assert lacks(team, candidate)[0] == "a group file"


def test_not_without_a_record(team):
    candidate = team.candidate(fill=add_group_file)
    assert team.approve(candidate, "product", "--group", SECOND).code == 8
    assert lacks(team, candidate)[0] == "a passed record for this disk and profile"


@pytest.mark.parametrize("verdict", ["failed", "look-alike"])
def test_not_with_a_record_that_did_not_pass(team, verdict):
    assert lacks(team, with_second(team, verdict=verdict))[0] == "a passed record for this disk and profile"


def test_not_with_the_approvals_of_another_group(team):
    assert lacks(team, team.approved(with_second(team))) == [
        "approvals from the roles product and validation"
    ]


@pytest.mark.parametrize(("role", "other"), [("product", "validation"), ("validation", "product")])
def test_not_with_one_approval(team, role, other):
    candidate = with_second(team)
    team.approve(candidate, role, "--group", SECOND)
    assert lacks(team, candidate) == [f"an approval from the role {other}"]


def test_not_with_one_key_in_both_roles(team):
    team.trust = team.trust_file("both.yml", validation=["validation", "product"])
    candidate = team.approved(with_second(team), "--group", SECOND)
    again = team.approve(candidate, "validation", "--group", SECOND, key="product")
    assert (again.code, "different keys" in again.errors[0]["fix"]) == (3, True)
    path = candidate / layout.approval_bundle(SECOND, "validation")
    bundle.write(path, bundle.read_unverified(path), team.signers["product"])
    assert lacks(team, candidate) == [
        "approvals from product and validation that are signed with different keys"
    ]


def test_not_once_the_record_has_been_replaced(team):
    candidate = team.approved(with_second(team), "--group", SECOND)
    add_record(candidate, team.signers["qualify"], group=SECOND, suite="another")
    assert ["the records have changed" in each for each in lacks(team, candidate)] == [True, True]


def test_a_key_cannot_approve_for_another_role(team):
    candidate = team.candidate()
    assert team.approve(candidate, "product", key="qualify").code == 3
    team.approve(candidate, "product")
    own = candidate / layout.approval_bundle(FIRST_GROUP, "product")
    bundle.write(
        candidate / layout.approval_bundle(SECOND, "product"),
        bundle.read_unverified(own),
        team.signers["product"],
    )
    assert f"holds the approval of product for {FIRST_GROUP}" in team.publish(candidate).errors[0]["message"]


def test_with_no_release_nothing_is_called_qualified():
    listed = run_cli("guest", "groups", "--json").json["groups"]
    assert {each["group"]: each["qualified"] for each in listed} == {
        FIRST_GROUP: None,
        "service_kube_node": None,
    }


def test_the_gate_needs_only_the_small_files_of_a_production_release(copy):
    team, release = copy
    for disk in release.glob("omnia-guest-*"):
        disk.unlink()
    assert admit(site(team, release)).warnings == []
    with pytest.raises(Failure, match="is missing"):
        admit(site(team, release), disks=True)


def test_the_gate_takes_a_development_release_only_when_told(team):
    release = team.published(team.candidate())
    with pytest.raises(Failure, match="development grade"):
        admit(site(team, release))
    assert [each.field for each in admit(site(team, release), allow_development=True).warnings] == ["grade"]


def test_another_profile_needs_a_record_of_its_own(team):
    def add_profile(folder):
        text = (folder / layout.profile_file("portable-x86-64")).read_text()
        files.write(folder / layout.profile_file("other"), text.replace("portable-x86-64", "other"))

    release = team.published(team.approved(team.candidate(fill=add_profile)))
    for profile, reason in (("other", "record for the profile other"), ("absent", "has no profile absent")):
        with pytest.raises(Failure, match=reason):
            admit(site(team, release, profile=profile))
    assert (
        admit(site(team, release, profile="other"), allow_development=True).releases[0].profile.name
        == "other"
    )


@pytest.mark.parametrize("command", ["seed", "handoff", "configure", "validate"])
def test_a_qualified_group_that_we_cannot_set_up_is_refused(team, command):
    release = team.published(team.approved(with_second(team), "--group", SECOND))
    (path := team.folder / "site.yml").write_text(f"{SITE}release: {release}\ntrust: {team.trust}\n")
    ran = run_cli("guest", command, "--group", SECOND, "--site", path, "--json")
    assert (ran.code, "can set up only" in ran.errors[0]["message"]) == (8, True)
    assert not (team.folder / "omnia-guest-state").exists()
