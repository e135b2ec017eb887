"""Servers that fail, and a disk that fills."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from omnia_guest.builder import debian
from omnia_guest.builder.sources import download
from omnia_guest.builder.store import pool
from omnia_guest.core import network
from omnia_guest.core.findings import Failure
from omnia_guest.rollout.update.artifacts import Origin
from omnia_guest.rollout.update.manifest import BootFile

from tests.builder.registry import closed_port

DATA = b"package " * 40_000
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(network, "_PAUSES", (0, 0))


@pytest.fixture
def answers():
    """A server's URL, and the list of (status, bytes sent) that it works through; the last one stays."""
    script = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, length = script.pop(0) if script[1:] else script[0]
            self.send_response(status)
            self.send_header("Content-Length", str(len(DATA)))
            self.end_headers()
            self.wfile.write(DATA[:length])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/file", script
        server.shutdown()


def obtain(url):
    return pool.obtain("thing", SHA256, lambda to: download.fetch(url, to, fix="It is gone."))


def test_a_passing_fault_is_tried_again(answers):
    url, script = answers
    script += [(503, 0), (200, 1000), (200, None)]
    assert obtain(url).read_bytes() == DATA


def test_a_rollouts_boot_file_is_tried_again_too(answers, tmp_path):
    url, script = answers
    script += [(503, 0), (200, 300_000), (200, None)]
    assert Origin(tmp_path).digest(BootFile(url=url), tmp_path / "copy") == SHA256
    assert (tmp_path / "copy").read_bytes() == DATA


@pytest.mark.parametrize(
    ("answer", "said", "fix"),
    [((200, 1000), "was cut short", "network"), ((503, 0), "503", "network"), ((404, 0), "404", "gone")],
)
def test_a_lasting_fault_is_named_and_leaves_nothing(answers, answer, said, fix):
    url, script = answers
    script.append(answer)
    with pytest.raises(Failure, match=said) as failed:
        obtain(url)
    assert fix in failed.value.findings[0].fix
    assert list(pool.folder().iterdir()) == []


def test_a_dead_server_is_named_without_its_password():
    with pytest.raises(Failure, match=r"127\.0\.0\.1.*: Connection refused\.$") as failed:
        obtain(f"http://me:hunter2@127.0.0.1:{closed_port()}/file")
    assert "hunter2" not in str(failed.value)


def test_a_dead_mirror_points_to_the_mirror_settings():
    dead = f"http://127.0.0.1:{closed_port()}/debian"
    older = subprocess.check_output(["apt-get", "--version"], text=True).startswith("apt 2.")
    # apt 3 leaves the cause out of its errors.
    with pytest.raises(Failure, match="Connection refused" if older else "Unable to connect") as failed:
        debian.resolve(["bash"], debian.Mirrors(dead, dead))
    assert "--mirror" in failed.value.findings[0].fix


FILLING = """
import pathlib, sys
from omnia_guest.builder import cache, download, host, pool
from omnia_guest.core import process
from omnia_guest.core.findings import Failure, Stage
big, stages = pathlib.Path(sys.argv[1]), cache.Stages(cache.folder())
kept = stages.get("kept", "1", lambda out: (out / "file").write_text("kept"))
copy = lambda out: process.run(["cp", big, out], stage=Stage.ARTIFACT, timeout=60)
for work in (
    lambda: pool.obtain("big", "0" * 64, lambda to: download.fetch(big.as_uri(), to, fix="")),
    lambda: stages.get("big", "1", copy),
):
    try:
        with host.explaining_a_full_disk(None):
            work()
    except Failure as failure:
        print(str(failure).partition(":")[0])
print((stages.get("kept", "1", None).path / "file").read_text(), list(cache.folder().parent.rglob(".part*")))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
def test_a_full_disk_is_called_that_and_costs_nothing_finished(tmp_path, cache_dir):
    cache_dir.mkdir()
    (tmp_path / "big").write_bytes(DATA)
    small = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=100k small "$0" && exec "$@"',
        cache_dir,
    ]
    said = subprocess.check_output([*small, sys.executable, "-c", FILLING, tmp_path / "big"], text=True)
    assert said.splitlines() == ["A disk is full", "A disk is full", "kept []"]
