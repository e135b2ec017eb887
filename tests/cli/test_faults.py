"""A dropped SSH connection, a read-only folder and output with nowhere to go; and the log of a failed run."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import asyncssh
import pytest
from omnia_guest.cli.common.app import Result
from omnia_guest.cli.common.outcome import run
from omnia_guest.core import events, logs
from omnia_guest.core.documents import dump_yaml
from omnia_guest.core.findings import Failure, Finding, Stage

from tests.support import make_release, run_cli


def test_a_dropped_connection_is_named_and_logged_and_keeps_the_old_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    release, public = make_release(tmp_path)
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(tmp_path / "id")
    (old := tmp_path / "state/kubeconfig").parent.mkdir()
    old.write_text("old")

    async def stand_in(process):
        """Starts as a guest does, and goes away at the first request."""
        await process.stdin.readline()
        process.stdout.write("omnia-guest: serving\n")
        await process.stdin.readline()
        process.get_extra_info("connection").abort()

    async def scene():
        allowed = asyncssh.import_authorized_keys(key.export_public_key().decode())
        async with asyncssh.listen(
            "127.0.0.1", 0, server_host_keys=[key], authorized_client_keys=allowed, process_factory=stand_in
        ) as server:
            ssh = {"port": server.get_port(), "identity": "id", "config": os.devnull}
            site = {
                **{"release": str(release), "key": str(public), "state": "state"},
                "ssh": ssh | {"accept_new_host_keys": True},
                "cluster": {"vip": "127.0.0.100"},
                "nodes": [{"hostname": "kcp1", "address": "127.0.0.1"}],
            }
            (tmp_path / "site.yml").write_text(dump_yaml(site))
            flags = ("--site", tmp_path / "site.yml", "--allow-development", "--json")
            return [
                await asyncio.to_thread(run_cli, "guest", *each, *flags)
                for each in (["configure"], ["kubeconfig", "--force"])
            ]

    monkeypatch.setattr("signal.signal", lambda *_: None)  # which only the main thread may call
    for ran in asyncio.run(scene()):
        assert (ran.code, [(each["node"], each["found"]) for each in ran.errors]) == (5, [("kcp1", "lost")])
        log = Path(ran.json["logs"], "run.log").read_text()
        assert "Inspect the guests" in log and "stopped answering" in log
    assert old.read_text() == "old"


WRITING = """
import pathlib, sys
from omnia_guest.cli.common.outcome import run
from omnia_guest.core import events, files
folder = pathlib.Path(sys.argv[1])
for work in (lambda: files.write(folder / "kept", "new"), lambda: files.staged(folder / "new").__enter__()):
    run(lambda: (events.note("Writing"), work()), as_json=True)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a folder read-only")
def test_a_read_only_folder_is_named_though_it_holds_the_logs_too(tmp_path):
    (tmp_path / "kept").write_text("old")
    mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', tmp_path]
    said = subprocess.check_output(
        [*mounted, sys.executable, "-c", WRITING, tmp_path], env=os.environ | {"OMNIA_GUEST_STATE": tmp_path}
    )
    assert [json.loads(line)["findings"][0]["message"] for line in said.splitlines()] == [
        f"Cannot write {path}: it is on a read-only file system." for path in (tmp_path / "kept", tmp_path)
    ]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize("full", [True, False])
def test_output_to_a_full_disk_is_an_error_and_to_a_closed_pipe_is_not(monkeypatch, capsys, full, as_json):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as disk, os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", disk if full else pipe)
        code = run(lambda: Result(show=["text"]), as_json=as_json)
    said = capsys.readouterr().err
    assert (code, "No space is left for standard output" in said) == ((2, True) if full else (0, False))


def test_only_a_run_that_began_and_failed_leaves_a_log_and_it_holds_no_secret(tmp_path, monkeypatch, capsys):
    def refuse():
        raise Failure(Finding(Stage.ARTIFACT, "Cannot fetch https://me:hunter2@127.0.0.1/a.", "f"))

    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path))
    logs.keep_under(None)
    run(refuse, as_json=False)
    run(events.step("Fetch")(Result), as_json=False)
    assert list(tmp_path.iterdir()) == []
    run(events.step("Fetch")(refuse), as_json=False)
    log = Path(capsys.readouterr().err.rpartition("Logs: ")[2].strip(), "run.log").read_text()
    assert "Z Fetch: failed" in log and "Cannot fetch" in log and "hunter2" not in log
