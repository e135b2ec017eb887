import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from omnia_guest.evidence import layout, report
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.report import criteria
from omnia_guest.evidence.statements.record import Check, Scenario

from tests.evidence.making import deb, finding, not_scanned, scan


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


@pytest.fixture(scope="module")
def verified(production):
    return verify.verify_release(production[1], production[0].trusted)


def with_records(verified, *changes):
    return replace(verified, records=[verified.records[0].model_copy(update=each) for each in changes])


def verdicts(release):
    return {each.id: each for each in criteria.judge(release)}


def test_the_page_is_offline_and_each_link_leads_somewhere(team):
    checks = [{"name": "refused", "scenario": "fixture", "result": "passed", "criteria": ["AC-005"]}]
    release = team.published(team.candidate(checks=checks, accelerator="tcg", scanned=not_scanned()))
    html = (release / layout.REPORT).read_text()
    page = Page(html)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not re.search(r"url\(|@import|https?:", html)
    for target in page.values("href"):
        assert target[1:] in page.values("id") if target.startswith("#") else (release / target).is_file()
    for words in (
        "Development grade",
        "a vulnerability scan",
        "Not scanned",
        "qualified in emulation",
        "not demonstrated on KVM",
        *criteria.TITLES,
    ):
        assert words in page.text
    assert "0 blocking" not in page.text


def test_package_and_guest_text_stays_text(team):
    odd = "<script>\"'&</td>\u202e"
    checks = [
        {"name": odd, "scenario": odd, "result": "passed", "node": odd, "detail": odd, "criteria": ["AC-002"]}
    ]
    candidate = team.candidate(
        scanned=scan(findings=[finding(odd, summary=odd, fixed=[odd])], unscanned=[odd]),
        components=[deb(odd, odd, licence=odd)],
        refused={odd: odd},
        checks=checks,
        scenarios=[{"name": odd, "result": "passed", "seconds": 1}],
        versions={odd: odd},
        reason=odd,
    )
    html = (team.published(candidate) / layout.REPORT).read_text()
    assert ("<script" in html, "\u202e" in html) == (False, False)
    assert Page(html).text.count("<script>\"'&</td>\\u202e") >= 14


def test_thousands_of_findings_keep_the_page_short_with_the_blocking_first(verified):
    found = [*(finding(f"CVE-1-{n}", "low") for n in range(3000)), finding("CVE-9-9", "unknown")]
    text = Page(report.render(replace(verified, scan=scan(findings=found)))).text
    assert (re.search(r"CVE-\S+", text)[0].startswith("CVE-9-9"), "2,901 more" in text) == (True, True)


def test_a_criterion_is_shown_only_by_checks_that_ran_and_passed(verified):
    checks = [
        Check(name="refused", scenario="a", result="passed", criteria=["AC-005"]),
        Check(name="boot", scenario="a", result="passed"),
        Check(name="api-broken", scenario="b", result="skipped"),
    ]
    scenarios = [Scenario(name="b", result="failed", seconds=1, criteria=["AC-004"])]
    imitated = {"verdict": "look-alike", "checks": [checks[0].model_copy(update={"criteria": ["AC-007"]})]}
    judged = verdicts(with_records(verified, {"checks": checks, "scenarios": scenarios}, imitated))
    assert (judged["AC-005"].verdict, [text for text, _ in judged["AC-005"].links]) == ("shown", ["refused"])
    assert (judged["AC-004"].verdict, judged["AC-007"].state, judged["AC-007"].links) == (
        "failed",
        "none",
        [],
    )


@pytest.mark.parametrize(
    ("accelerator", "proxmox", "verdict"),
    [
        ("tcg", "qualified", "not demonstrated on KVM"),
        ("kvm", "not-run", "shown on KVM; Proxmox was not run"),
        ("kvm", "look-alike", "shown on KVM; Proxmox was not run"),
        ("kvm", "failed", "shown on KVM; failed on Proxmox"),
        ("kvm", "unsupported", "shown on KVM; Proxmox is unsupported"),
        ("kvm", "qualified", "shown"),
    ],
)
def test_portability_is_claimed_only_as_far_as_it_ran(verified, accelerator, proxmox, verdict):
    release = with_records(
        verified, {"accelerator": accelerator}, {"platform": "proxmox", "verdict": proxmox}
    )
    assert verdicts(release)["AC-008"].verdict == verdict


def test_the_slurm_statement_is_read_from_the_record(verified):
    assert verdicts(verified)["AC-009"].verdict == "shown"
    assert verdicts(with_records(verified, {"statements": []}))["AC-009"].verdict == "not stated"
