import shlex
import subprocess
from datetime import date, timedelta

import pytest
from omnia_guest.builder import candidate as builder
from omnia_guest.evidence import layout
from omnia_guest.evidence.release import grade, verify
from omnia_guest.evidence.signing import bundle, keys
from omnia_guest.evidence.statements import vulnerabilities
from omnia_guest.evidence.statements.vulnerabilities import Outdated, SecuritySuite, Waiver
from omnia_guest.qualify import doctor, pipeline
from omnia_guest.qualify.lab import accelerator

from tests.contents.feeds import whole_feed
from tests.evidence.making import FULL_STRENGTH, ROLES, ago, databases, finding, not_scanned, scan
from tests.support import add_record, run_cli


def waiver(days_left):
    return Waiver(
        status="not_affected", reason="unused", author="a", expires=date.today() + timedelta(days_left)
    )


def test_the_whole_production_path(team):
    candidate = team.candidate()
    early = team.publish(candidate, "--grade", "production")
    assert (early.code, early.json["missing"]) == (3, ["approvals from the roles product and validation"])
    assert team.approve(candidate, "product").json["missing"] == ["an approval from the role validation"]
    assert team.approve(candidate, "validation").json["missing"] == []
    assert team.publish(candidate, "--grade", "production").code == 0
    said = team.verify(team.folder / "dist/latest").json
    assert (said["grade"], said["missing"], said["findings"]) == ("production", [], [])


def test_approvals_count_only_for_one_who_trusts_their_keys(production):
    team, release = production
    said = team.verify(release, trust=team.trust_file("no-approvers.yml", product=[], validation=[])).json
    assert (said["ok"], said["grade"], "trust file" in said["missing"][0]) == (True, "development", True)


OUTDATED = [Outdated(source="openssl", version="1", security_version="2")]
LACKS = {
    "a vulnerability scan": {"scanned": not_scanned()},
    "a complete Go advisory database": {"scanned": scan(databases=databases(Go=150))},
    "a complete Debian:13": {"scanned": scan(databases=databases()[1:])},
    "Go advisories at most 7 days old": {"scanned": scan(databases=[databases()[0], databases(age=8)[1]])},
    "waiver for 1 of": {"scanned": scan(findings=[finding(), finding("CVE-2", "medium")])},
    "waiver for 2 of": {
        "scanned": scan(findings=[finding(severity="unknown"), finding("CVE-2", waiver=waiver(-2))])
    },
    "a comparison with Debian's security suite": {"scanned": scan(security_suite=None)},
    "security suite within 7 days": {
        "scanned": scan(security_suite=SecuritySuite(checked=ago(0), issued=ago(90), compared=1, outdated=[]))
    },
    "security updates for openssl": {
        "scanned": scan(
            security_suite=SecuritySuite(checked=ago(0), issued=ago(1), compared=1, outdated=OUTDATED)
        )
    },
    "a passed licence policy": {"refused": {"pkg:generic/x": "SSPL-1.0 is denied"}},
    "with KVM": {"accelerator": "tcg"},
    "the full suite": {"suite": "smoke"},
    "on libvirt": {"platform": "proxmox"},
    "no lab adjustment": {"lab_adjustments": ["patience"]},
}
FUTURE = ago(-3650)
SECOND_RULES = {
    "a scan that is not dated in the future": {"scanned": scan(time=FUTURE)},
    "a scan at most 7 days old": {"scanned": scan(time=ago(400))},
    "a Go advisory database that is not dated": {
        "scanned": scan(databases=[databases()[0], databases(age=-3650)[1]])
    },
    "comparison that is not dated": {
        "scanned": scan(security_suite=SecuritySuite(checked=ago(0), issued=FUTURE, compared=1, outdated=[]))
    },
    "expire within a year": {"scanned": scan(findings=[finding(waiver=waiver(400))])},
    "plane that is not dated in the future": {"started": FUTURE.replace(tzinfo=None)},
    "a record at most 90 days old": {"started": ago(400)},
}
LACKS |= SECOND_RULES


@pytest.mark.parametrize("need", LACKS)
def test_each_need_alone_keeps_it_from_production(team, need):
    checked = verify.verify_candidate(team.candidate(**LACKS[need]), team.trusted)
    *missing, approvals = checked.missing
    assert ([need in each for each in missing], "approvals" in approvals) == ([True], True)


def test_a_clock_that_is_some_hours_ahead_costs_nothing(team):
    candidate = team.approved(team.candidate(scanned=scan(time=ago(-0.5)), started=ago(-0.5)))
    assert team.publish(candidate, "--grade", "production").code == 0


@pytest.mark.parametrize("need", SECOND_RULES)
def test_a_release_of_the_first_rules_keeps_its_grade_with_a_warning(team, need):
    release = team.published(team.approved(team.candidate(**SECOND_RULES[need])))
    assert team.verify(release).json["grade"] == "development"
    statement = bundle.read_unverified(release / layout.RELEASE)
    del statement.predicate["gradeRules"]
    bundle.write(release / layout.RELEASE, statement, team.signers["release"])
    said = team.verify(release).json
    assert (said["ok"], said["grade"], need in said["findings"][0]["message"]) == (True, "production", True)


def development_key(team, role, algorithm="p256"):
    """As it is after openssl has dropped its comment."""
    for path in team.folder.glob(f"{role}.*"):
        path.unlink()
    keys.generate(team.folder / f"{role}.pem", algorithm=algorithm, development=True)
    argv = ["openssl", "pkey", "-in", f"{role}.pem", "-out", team.key(role)]
    subprocess.run(argv, cwd=team.folder, check=True, timeout=60)
    assert "development" not in team.key(role).read_text()
    team.signers[role] = keys.load_signer(team.key(role))


@pytest.mark.parametrize(("role", "algorithm"), [*((role, "p256") for role in ROLES), ("qualify", "ed25519")])
def test_a_development_key_is_one_in_any_role_and_any_form(team, role, algorithm):
    development_key(team, role, algorithm)
    release = team.published(team.approved(team.candidate()))
    assert team.verify(release).json["missing"] == [grade.SUPPLIED_KEY]


def test_a_development_key_that_has_only_the_comment_is_one(team):
    team.key("product").write_text("\nomnia-guest development key\n" + team.key("product").read_text())
    assert team.publish(team.approved(team.candidate())).json["missing"] == [grade.SUPPLIED_KEY]


def test_a_new_scan_by_a_development_key_is_named(team):
    candidate = team.approved(team.candidate())
    disk = bundle.read_unverified(candidate / layout.VULNERABILITIES).subjects
    vulnerabilities.write(candidate, disk, scan(), keys.development_signer(team.key("own")))
    ran = team.publish(candidate, trust=team.trust_file("own.yml", build=["build", "own"]))
    assert ran.json["missing"] == [grade.SUPPLIED_KEY]
    assert layout.VULNERABILITIES in ran.json["findings"][0]["message"]


def test_time_brings_warnings_and_leaves_the_grade(team, monkeypatch):
    found = scan(findings=[finding(waiver=waiver(10)), finding("CVE-2", "low")])
    release = team.published(team.approved(team.candidate(scanned=found)))

    class Later(verify.datetime):
        @classmethod
        def now(cls, tz=None):
            return ago(-30)

    for module in ("evidence.release.verify", "cli.common.releases"):
        monkeypatch.setattr(f"omnia_guest.{module}.datetime", Later)
    said = team.verify(release).json
    assert (said["ok"], said["grade"]) == (True, "production")
    old, lapsed = (each["message"] for each in said["findings"])
    assert ("is 30 days old" in old, "CVE-2000-0001" in lapsed) == (True, True)


def test_a_scan_cannot_claim_no_findings_without_a_database():
    with pytest.raises(ValueError, match="has neither"):
        scan(status="not scanned", databases=[], findings=[])


def run_production(team, *more):
    places = ("--dist", team.folder / "dist", "--logs", team.folder / "logs")
    return run_cli("release", "run", "--grade", "production", "--version", "1.0.0", *places, "--json", *more)


def test_a_production_run_names_all_that_is_missing_before_it_builds(team, monkeypatch):
    monkeypatch.chdir(team.folder)
    monkeypatch.setattr(builder, "build", lambda *_: pytest.fail("it began to build"))
    monkeypatch.setattr(accelerator, "detect", lambda: accelerator.Accelerator("tcg", "no /dev/kvm"))
    (team.folder / "dist/omnia-guest-1.0.0").mkdir(parents=True)
    ran = run_production(team, "--suite", "smoke", "--offline")
    needs = [
        "exists",
        "signing key",
        "trusted keys",
        "vulnerability scan",
        "security suite",
        "full suite",
        "KVM",
    ]
    assert ran.code == 3
    assert [need in each["message"] for need, each in zip(needs, ran.errors, strict=True)] == [True] * 7


@pytest.mark.parametrize("blocking", [[], [finding()]])
def test_a_production_run_stops_for_approvals_or_at_a_bad_scan(team, monkeypatch, blocking):
    """Stand-ins build and boot, and the host is said to have KVM."""
    booted = []

    def build(settings, out, signer):
        out.parent.mkdir(exist_ok=True)
        team.candidate(scanned=scan(findings=blocking), suite="smoke").rename(out)

    def qualify(candidate, *, suite, signer, **_):
        booted.append(add_record(candidate, signer, **FULL_STRENGTH | {"suite": suite}))

    monkeypatch.setattr(builder, "build", build)
    monkeypatch.setattr(pipeline, "qualify", qualify)
    monkeypatch.setattr(doctor, "judge", lambda _: [])
    monkeypatch.setattr(accelerator, "detect", lambda: accelerator.Accelerator("kvm", "said so"))
    trust = team.trust_file("one-host.yml", qualify=["build", "qualify"])
    ran = run_production(
        team, "--key", team.key("build"), "--trust", trust, "--advisories", whole_feed(team.folder)
    )
    if blocking:
        assert (ran.code, "fix or waiver" in ran.errors[0]["message"], booted) == (3, True, [])
        return
    assert not (team.folder / "dist/latest").exists()
    monkeypatch.chdir(team.folder)
    assert [run_cli("release", *shlex.split(line)[1:]).code for line in ran.json["next"]] == [0, 0, 0]
    assert team.verify(team.folder / "dist/latest", trust=trust).json["grade"] == "production"
