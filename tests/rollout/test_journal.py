"""The journal, status, telemetry and accept, with a stand-in for the driver: no host is reached."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from omnia_guest.core import files, secrets
from omnia_guest.core.findings import Failure, Stage
from omnia_guest.rollout.drivers.fleet import Fleet
from omnia_guest.rollout.drivers.gates import Gates
from omnia_guest.rollout.machines.common import Problem
from omnia_guest.rollout.machines.compute import Outcome
from omnia_guest.rollout.state import journal
from prometheus_client.parser import text_string_to_metric_families

from tests.support import run_cli

UPGRADE = "compute upgrade --update update.yml"
SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def steps(desk, monkeypatch):
    """Maps (SU, step) to what goes wrong there, once."""
    faults = {}

    def act(_, state):
        fault = faults.pop((state.unit, state.step), None)
        if isinstance(fault, BaseException):
            raise fault
        return Outcome([Problem(message=fault, fix="Mend it.", node="n3")] if fault else [], idle=True)

    monkeypatch.setattr(Fleet, "act", act)
    monkeypatch.setattr(Gates, "survey", lambda *_: [])
    desk.sign()
    return faults


def test_status_shows_the_failure_point_as_json_text_and_metrics(desk, steps):
    steps["SU2", "validate"] = f"The check said {secrets.register('a-password')}."
    assert desk.run(UPGRADE).code == 10
    found = desk.run("status").json["compute"]
    assert [found[key] for key in ("phase", "current", "done", "rolled_back", "pending", "rollback")] == [
        *("paused", "SU2", ["SU1"], ["SU2"], ["SU10"], "done")
    ]
    assert "failure (SU2, validate, n3): The check said [redacted]." in run_cli("rollout", "status").out
    for text in (
        run_cli("rollout", "status", "--metrics").out,
        Path("state/metrics/rollout.prom").read_text(),
    ):
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        (failure,) = (each.labels for each in samples if each.name == "omnia_rollout_failure")
        assert (failure["subject"], failure["step"]) == ("SU2", "validate")
    assert not [path for path in Path("state").rglob("*.*") if "a-password" in path.read_text()]


def test_events_and_metrics_are_pushed(desk, steps):
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = Path("rollout.yml").read_text()
        desk.write("rollout.yml", f"{settings}telemetry: {{events_url: '{url}/e', metrics_url: '{url}/m'}}\n")
        assert desk.run(f"{UPGRADE} --stop-after SU1").json["compute"]["pending"] == ["SU2", "SU10"]
        server.shutdown()
    assert "".join(body for path, body in posts if path == "/e") == Path("state/events.jsonl").read_text()
    assert posts[-1] == ("/m", Path("state/metrics/rollout.prom").read_text())
    ran = desk.run("compute resume")
    assert (ran.json["phase"], {each["field"] for each in ran.json["findings"]}) == (
        "complete",
        {"telemetry"},
    )


def test_an_interrupted_run_with_a_torn_entry_resumes(desk, steps):
    steps["SU2", "update"] = KeyboardInterrupt()
    assert desk.run(UPGRADE).code == 130
    with Path("state/journal.jsonl").open("a") as file:
        file.write('{"format":1,"time":"20')
    found = desk.run("status").json["compute"]
    assert (found["phase"], found["current"], found["step"]) == ("interrupted", "SU2", "update")
    assert desk.run("compute resume").json["phase"] == "complete"
    timeline = json.loads(Path(desk.run("accept").json["report"]).read_text())["timeline"]
    assert [each["subject"] for each in timeline if each.get("step") == "update"] == [
        "SU1",
        "SU2",
        "SU2",
        "SU10",
    ]


def test_a_full_disk_stops_before_the_step_whose_intent_is_not_written(desk, steps, monkeypatch):
    desk.run(f"{UPGRADE} --stop-after SU1")
    steps["SU2", "gate"], real = "It must not be reached.", Path.open
    with monkeypatch.context() as patched:
        patched.setattr(
            Path,
            "open",
            lambda path, mode="r", **more: real(
                Path("/dev/full") if (path.name, mode) == ("journal.jsonl", "a") else path, mode, **more
            ),
        )
        assert "No space is left for" in desk.run("compute resume").errors[0]["message"]
    assert steps.pop(("SU2", "gate"))
    assert desk.run("compute resume").json["phase"] == "complete"


def test_one_rollout_at_a_time(desk, steps):
    desk.run(f"{UPGRADE} --stop-after SU1")
    with files.lock(Path("state/lock"), stage=Stage.ROLLOUT, timeout=0):
        assert desk.run("compute resume").errors[0]["field"] == "lock"
    assert "started already" in desk.run(UPGRADE).errors[0]["message"]
    desk.sign(name="spring")
    assert "winter is still open" in desk.run(UPGRADE).errors[0]["message"]
    assert desk.run("accept").code == 10 and any(Path("state/artifacts").iterdir())
    assert desk.run("accept --incomplete").json["results"]["compute"] == "incomplete"
    assert desk.run(UPGRADE).json["rollout"]["name"] == "spring"


def test_a_refresh_keeps_what_was_done_node_by_node(desk, steps):
    desk.run(f"{UPGRADE} --stop-after SU1")
    desk.mapping([(group, "SU1" if name == "n10" else unit, name) for group, unit, name in desk.rows])
    assert (
        "both updated nodes and others" in desk.run("compute resume --refresh-topology").errors[0]["message"]
    )
    assert desk.run("compute resume --refresh-topology --unit SU1").json["compute"]["done"] == ["SU1", "SU2"]


@pytest.mark.parametrize(
    "words", ["resume --exclude n1", "resume --include n3", "resume --unit SU9", "rollback"]
)
def test_an_order_that_makes_no_sense_changes_nothing(desk, steps, words):
    desk.run(f"{UPGRADE} --stop-after SU1")
    before = Path("state/journal.jsonl").read_text()
    assert (desk.run(f"compute {words}").code, Path("state/journal.jsonl").read_text()) == (2, before)


@pytest.mark.parametrize(
    ("old", "new", "words"), [('{"format":1', '{"format":2', "format 2"), ('"patch"', "x", "damaged")]
)
def test_a_damaged_or_newer_journal_is_refused(desk, old, new, words):
    files.write(Path("state/journal.jsonl"), (SAMPLES / "journal.jsonl").read_text().replace(old, new))
    assert words in desk.run("status").errors[0]["message"]


def test_of_several_copies_the_furthest_counts_and_a_fork_is_refused():
    lines = (SAMPLES / "journal.jsonl").read_text().splitlines(keepends=True)

    def newest(*copies):
        return journal.newest(
            {str(index): journal.replay("".join(copy), "") for index, copy in enumerate(copies)}
        ).text

    assert newest(lines[:3], lines, lines[:5]) == "".join(lines)
    assert newest([*lines[:3], lines[1]], lines) == "".join(lines)
    with pytest.raises(Failure, match="disagree"):
        newest([*lines[:3], lines[1], lines[2]], lines)


def test_a_journal_of_the_first_format_still_resumes(desk, steps):
    files.write(Path("state/journal.jsonl"), (SAMPLES / "journal.jsonl").read_text())
    shutil.copy(SAMPLES / "release.pub", "release.pub")
    assert desk.run("status").json["compute"]["done"] == ["SU1"]
    assert desk.run("compute resume").json["compute"]["done"] == ["SU1", "SU2", "SU10"]
