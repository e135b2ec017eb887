"""What the commands do, and leave behind, when no guest answers: each node is a closed loopback port."""

import gzip
import json
import os
import socket
import tarfile
from pathlib import Path

import pytest
from omnia_guest.core.documents import dump_yaml
from prometheus_client.parser import text_string_to_metric_families

from tests import web
from tests.support import make_release, run_cli


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return make_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def guest(release, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        site = {
            "release": str(release[0]),
            "key": str(release[1]),
            "state": "state",
            "ssh": {"port": port, "config": os.devnull},
            "cluster": {"vip": "127.0.0.100"},
            "nodes": [{"hostname": "kcp1", "address": "127.0.0.1"}],
            "telemetry": {"events_url": f"http://127.0.0.1:{port}/events"},
        }
        (tmp_path / "site.yml").write_text(dump_yaml(site))
        flags = ("--site", tmp_path / "site.yml", "--allow-development", "--json")
        yield lambda *arguments: run_cli("guest", *arguments, *flags)


def test_events_and_metrics_name_the_owner_and_a_failed_push_is_a_warning(guest, tmp_path):
    ran = guest("configure")
    assert ran.code == 5 and [error["found"] for error in ran.errors] == ["refused"]
    assert ran.json["findings"][1]["field"] == "telemetry"
    events = [json.loads(line) for line in (tmp_path / "state/events.jsonl").read_text().splitlines()]
    assert [each["owner"] for each in events if each["event"] == "finding"] == ["virtualization-owner"]
    assert (events[-1]["event"], events[-1]["exit_code"]) == ("result", 5)
    text = (tmp_path / "state/metrics/configure.prom").read_text()
    metrics = {each.name: each.samples for each in text_string_to_metric_families(text)}
    assert metrics["omnia_guest_errors"][0].labels["owner"] == "virtualization-owner"
    assert [(each.labels["state"], each.value) for each in metrics["omnia_guest_node_ok"]] == [
        ("reachability", 0)
    ]


def test_a_bundle_is_still_written_and_never_replaces_a_file(guest, tmp_path):
    out = tmp_path / "bundle.tar.gz"
    assert guest("support-bundle", "--out", out).code == 5
    with tarfile.open(out) as archive:
        status = json.load(archive.extractfile("omnia-guest-support/status.json"))
    assert status["nodes"][0]["reachability"] == "unreachable"
    before = out.read_bytes()
    assert guest("support-bundle", "--out", out).code == 2 and out.read_bytes() == before


@pytest.mark.parametrize("form", [*web.FORMS, *web.NO_SCHEME])
def test_a_urls_secret_is_in_no_output_log_event_or_bundle(guest, tmp_path, form):
    out, url = tmp_path / "bundle.tar.gz", form.replace("HOST", "127.0.0.1:1")
    ran = guest("support-bundle", "--out", out, "--events-url", url)
    assert ran.code == (2 if form in web.NO_SCHEME else 5)
    said = ran.out + ran.err
    if ran.code == 5:
        kept = [Path(ran.json["logs"], "run.log"), tmp_path / "state/events.jsonl"]
        said += "".join(map(Path.read_text, kept)) + gzip.decompress(out.read_bytes()).decode()
        assert "events_url" in said
    assert web.SECRET not in said


def test_a_web_server_is_not_said_to_speak_ssh(guest, tmp_path):
    with web.serving(tmp_path) as server:
        (error,) = guest("status", "--ssh-port", server.server_port).errors
    assert error["found"] == "not-ssh"


def test_no_kubeconfig_is_written(guest, tmp_path):
    assert guest("kubeconfig").code == 5 and not (tmp_path / "state/kubeconfig").exists()
    assert guest("kubeconfig", "--user", "a b; c").code == 2


def test_a_full_disk_is_named(guest, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/events.jsonl").symlink_to("/dev/full")
    ran = guest("status")
    assert ran.code == 2 and "No space is left" in ran.errors[0]["message"]


def test_no_flag_skips_the_profile():
    text = run_cli("guest", "configure", "--help").out
    assert "--dry-run" in text and not [word for word in ("--skip", "--force", "--ignore") if word in text]
