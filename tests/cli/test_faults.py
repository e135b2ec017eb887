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
from omnia_guest.evidence.signing import keys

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


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("--help >/dev/full", 2),
        ("--version >/dev/full", 2),
        ("profile >/dev/full 2>&1", 2),
        ("profile --json >&-", 0),
        ("--help >&- 2>&- <&-", 0),
        ("--help >&$GONE", 0),
        ("verify typo --key $KEY 2>/dev/full", 3),
        ("verify typo --key $KEY 2>&-", 3),
        ("verify typo --key $KEY --json >/dev/full", 3),
        ("verify typo --key $KEY 2>&$GONE", 3),
        ("--no-such-flag 2>/dev/full", 2),
        ("restart kcp1 2>/dev/full >&-", 8),
    ],
)
def test_a_full_or_closed_stream_is_never_a_bug(tmp_path, words, code):
    keys.generate(tmp_path / "a.key")
    reader, gone = os.pipe()
    os.close(reader)
    ran = subprocess.run(
        ["bash", "-c", f'exec "$0" {words}', Path(sys.executable).with_name("omnia-guest")],
        env=os.environ | {"GONE": str(gone), "KEY": str(tmp_path / "a.pub")},
        pass_fds=[gone],
        capture_output=True,
        text=True,
    )
    os.close(gone)
    assert (ran.returncode, ran.stdout) == (code, "") and "Traceback" not in ran.stderr


def test_progress_that_cannot_be_shown_does_not_stop_the_work(monkeypatch, capsys):
    with Path("/dev/full").open("w") as disk, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", disk)
        code = run(events.step("Work")(lambda: Result({"done": True})), as_json=True)
    assert (code, json.loads(capsys.readouterr().out)["done"]) == (0, True)


@pytest.mark.parametrize(
    ("words", "code", "owner"),
    [
        ("release build --no-such-flag", 2, "release-engineer"),
        ("release advisories import typo.zip", 2, "release-engineer"),
        ("rollout plan --mapping typo.csv", 2, "operator"),
        ("guest inventory --mapping typo.csv", 2, "cluster-administrator"),
        ("guest verify typo --key keys/release.pub", 3, "cluster-administrator"),
        ("guest verify loop --key keys/release.pub", 3, "cluster-administrator"),
        ("release diff loop loop --key keys/release.pub", 3, "release-engineer"),
        ("guest verify keys/release.pub --key keys/release.pub", 3, "cluster-administrator"),
        ("guest verify dist/latest --key keys/release.pub --disk typo", 3, "cluster-administrator"),
        ("guest verify dist/latest --key other.pub", 3, "release-engineer"),
    ],
)
def test_what_the_user_typed_is_the_users_to_mend(tmp_path, monkeypatch, words, code, owner):
    monkeypatch.chdir(tmp_path)
    make_release(tmp_path)
    keys.generate(tmp_path / "other.key")
    Path("loop").symlink_to("loop")
    ran = run_cli(*words.split(), "--json")
    assert (ran.code, ran.errors[0]["owner"]) == (code, owner)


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


@pytest.mark.parametrize(
    "words",
    [
        "release run --dist loop --key no.key",
        "release run --logs loop/below --key no.key",
        "release build --out new --element fine --element loop --key no.key",
        "release keygen loop --no-passphrase",
        "release advisories status --advisories loop",
        "guest seed --known-hosts loop",
        "rollout status --local --state loop",
    ],
)
def test_a_loop_of_links_is_refused_before_any_work(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    ran = run_cli(*words.split(), "--json")
    assert ran.code == 2 and ran.errors[0]["message"].startswith("Cannot use loop")
    assert [(path.name, path.is_symlink()) for path in tmp_path.iterdir()] == [("loop", True)]
