"""From JUnit to a verdict: only what ran and passed counts."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace
from xml.sax.saxutils import quoteattr

import pytest
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.qualify.recording import records
from omnia_guest.qualify.runner import results
from omnia_guest.qualify.runner.session import Run
from omnia_guest.qualify.scenarios.suites import ONE_NODE

from tests.support import make_candidate

PASSED = '<properties><property name="detail" value="fine"/></properties>'


def reported(result):
    value = quoteattr(json.dumps([{"name": "etcd", "node": "kcp1", "result": result, "detail": ""}]))
    return PASSED + f'<properties><property name="reported" value={value}/></properties>'


def junit(scenarios, **bodies):
    cases = [
        f'<testcase name="test_check[{each.name}:{check}]@{each.name}" time="2">{body}</testcase>'
        for each in scenarios
        for check in each.checks
        if (body := bodies.get(check, PASSED)) is not None
    ]
    return f"<testsuites><testsuite>{''.join(cases)}</testsuite></testsuites>"


@pytest.fixture
def judge(tmp_path, signer):
    release = verify.verify_candidate(make_candidate(tmp_path / "c", signer), Trust.of_key(signer.public))

    def record(report, suite="smoke", scenarios=(ONE_NODE,)):
        if report is not None:
            (tmp_path / "junit.xml").write_text(report)
        plan = SimpleNamespace(provider="libvirt", accelerator="tcg", adjustments={"one-node": ["patience"]})
        outcomes = results.read(tmp_path / "junit.xml", scenarios)
        return records.of_run(release, Run(plan, outcomes, {}, datetime.now(UTC), 1), suite)

    return record


def test_smoke_qualifies_and_says_what_it_did_not_boot(judge):
    record = judge(junit([ONE_NODE], configure=reported("passed")))
    assert (record.verdict, record.lab_adjustments) == ("qualified", ["patience"])
    assert "configure/etcd" in [check.name for check in record.checks]
    assert record.untested == [
        *("secure_boot=false", "disk_controller=virtio-scsi", "disk_format=raw"),
        *("seed_bus=virtio-scsi", "seed_bus=virtio-blk", "guest_agent=true"),
    ]


def test_the_record_keeps_each_cis_result_and_calls_no_exception_passed(judge):
    def body(*results):
        checks = [{"node": "kcp1", "id": f"2.{n}", "title": "", "result": r} for n, r in enumerate(results)]
        value = quoteattr(json.dumps({"benchmark": "1.12", "checks": checks}))
        return PASSED + f'<properties><property name="cis" value={value}/></properties>'

    record = judge(junit([ONE_NODE], cis=body("passed", "exception", "manual")))
    assert [each.result for each in record.scenarios[0].cis.checks] == ["passed", "exception", "manual"]
    assert record.verdict == "qualified"
    failed = judge(junit([ONE_NODE], cis=body("failed") + '<failure message="no"/>'))
    assert (failed.verdict, failed.scenarios[0].cis.ids("failed")) == ("failed", ["2.0"])
    with pytest.raises(ValueError, match="qualified needs"):
        judge(junit([ONE_NODE], cis=body("unknown")))


@pytest.mark.parametrize(
    "body",
    [
        None,
        "",
        '<skipped message="no time"/>',
        '<failure message="Failed: no"/>',
        PASSED + '<error message="clean-up broke"/>',
        reported("failed"),
        reported("unknown"),
    ],
)
def test_a_check_that_did_not_plainly_pass_fails_the_record_and_covers_nothing(judge, body):
    record = judge(junit([ONE_NODE], configure=body))
    assert (record.verdict, record.scenarios[0].result) == ("failed", "failed")
    assert "secure_boot=true" in record.untested


@pytest.mark.parametrize("report", [None, "", "<testsuites><testsu", "<testsuites/>"])
def test_a_crashed_run_fails(judge, report):
    record = judge(report)
    assert record.verdict == "failed"
    assert {check.result for check in record.checks} == {"failed"}


def test_the_full_suite_fails_on_a_value_that_no_boot_covered(judge):
    record = judge(junit([ONE_NODE]), suite="full")
    assert record.verdict == "failed"
    assert "disk_controller=virtio-scsi" in record.reason


def test_a_long_failure_reaches_the_record_whole(tmp_path):
    said = "\n".join(["the kubelet's log goes on"] * 40 + ["and the cause comes last"])
    (tmp_path / "test_long.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('name', ['one-node:boot'])\n"
        f"def test_check(name): pytest.fail({said!r}, pytrace=False)\n"
    )
    argv = [sys.executable, "-m", "pytest", "-c", "/dev/null", "--rootdir=.", "--junitxml=junit.xml"]
    assert subprocess.run(argv, cwd=tmp_path, capture_output=True, check=False).returncode == 1
    (outcome,) = results.read(tmp_path / "junit.xml", [ONE_NODE])
    assert outcome.checks[0].detail == said


def test_a_failure_past_the_limit_keeps_its_start_and_its_end(tmp_path):
    said = quoteattr(f"configure exited 7 {'and the log goes on ' * 400}until the cause")
    case = f'<testcase name="test_check[one-node:boot]"><failure message={said}/></testcase>'
    (tmp_path / "junit.xml").write_text(f"<testsuite>{case}</testsuite>")
    detail = results.read(tmp_path / "junit.xml", [ONE_NODE])[0].checks[0].detail
    assert detail.startswith("configure exited 7") and detail.endswith("until the cause")
    assert "cut here" in detail and len(detail) <= 4000
