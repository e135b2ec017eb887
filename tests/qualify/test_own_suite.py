"""Suites of a user's own, and a lab used from its host, on the release that `make release` made."""

import json
import ssl
import subprocess
import sysconfig
import urllib.request
from base64 import b64decode
from pathlib import Path

import pytest
from omnia_guest.core import documents, files
from omnia_guest.evidence.signing import keys

from tests.qualify.test_custom import EXAMPLE
from tests.support import KEY, RELEASE, run_cli

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(7200),
    pytest.mark.skipif(not RELEASE.exists(), reason="needs a release"),
]
SUITE = """\
name: own
scenarios:
  - name: command
    guests: {disk_controller: virtio-scsi}
    checks: [boot, {name: scsi, run: "cat; findmnt -no SOURCE / | grep /dev/sda"}]
  - name: tests
    checks: [boot, {name: mine, pytest: test_mine.py}]
"""
TESTS = """\
import pytest

def test_root(guests):
    assert guests[0].run("id -u; cat", input="said").stdout == "0\\nsaid"

def test_later():
    pytest.skip("not yet")
"""
FAULTS = """\
name: faults
scenarios:
  - name: any
    checks:
      - boot
      - {name: pipe, run: "false | true"}
      - {name: hangs, run: sleep 9000, seconds: 1}
      - {name: fails, pytest: test_fails.py}
      - {name: skips, pytest: test_skips.py}
      - {name: exits, pytest: test_exits.py}
      - {name: secret, run: cat $KUBECONFIG}
      - {name: walled, pytest: test_walled.py}
"""
WALLED = """\
import pathlib, pytest

def test_no_hypervisor_and_no_writing():
    assert not [p for p in pathlib.Path("/proc").glob("[0-9]*/comm") if "qemu" in p.read_text()]
    with pytest.raises(OSError):
        pathlib.Path(__file__).write_text("")
"""


def release(*words, code=0):
    ran = run_cli("release", *words, "--json")
    assert ran.code == code, ran.json["findings"]
    return ran.json


def test_a_suite_runs_twice_in_two_shards_replays_and_has_a_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"own.yml": SUITE, "test_mine.py": TESTS}.items():
        files.write(tmp_path / name, text)
    keys.generate(tmp_path / "mine.key")
    theirs = str(KEY.resolve())
    roles = {"build": [theirs], "release": [theirs], "qualify": [theirs, "mine.pub"]}
    files.write(tmp_path / "trust.yml", documents.dump_yaml({"format": 1, "roles": roles}))
    signing = (RELEASE.resolve(), "--key", "mine.key", "--trust", "trust.yml")
    for number in (1, 2):
        release("qualify", *signing, "--suite", "own.yml", "--repeat", 2, "--shard", f"{number}/2")
    assert (
        release("merge", *signing, "own-1-of-2", "own-2-of-2", "--out", "all")["record"]["verdict"]
        == "passed"
    )

    rows = release("history", *signing, "all", "own-1-of-2", "--html", "page.html")["checks"]
    own = {(row["scenario"], row["check"]): row for row in rows if row["record"].endswith("-suite-own")}
    assert {key: row["passed"] for key, row in own.items()} == dict.fromkeys(
        [
            ("command", "boot"),
            ("command", "scsi"),
            ("tests", "boot"),
            ("tests", "mine"),
            ("tests", "mine/test_mine.test_root"),
        ],
        2,
    )
    assert all(row["seconds"] for row in own.values())

    (tmp_path / "test_mine.py").unlink()
    assert release("replay", *signing, "--supplement", "own-2-of-2", "--allow-code")["differences"] == []


def test_a_late_seed_is_used(tmp_path):
    keys.generate(tmp_path / "mine.key")
    roles = dict.fromkeys(("build", "release", "qualify"), [str(KEY.resolve())])  # noqa: RUF024
    files.write(tmp_path / "trust.yml", documents.dump_yaml({"format": 1, "roles": roles}))
    signing = ("--key", tmp_path / "mine.key", "--trust", tmp_path / "trust.yml")
    assert (
        release("qualify", RELEASE, *signing, "--scenario", "late-seed")["scenarios"][0]["result"] == "passed"
    )


def nodes_by(kubeconfig, folder):
    config = documents.read_yaml(Path(kubeconfig)).data
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    pem = b"".join(b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    files.write(folder / "client.pem", pem, mode=0o600)
    tls = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
    tls.load_cert_chain(folder / "client.pem")
    tls.check_hostname = False  # urllib has no tls-server-name, so the name is compared below
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    with opener.open(f"{cluster['server']}/api/v1/nodes", timeout=300) as answer:
        assert ("IP Address", cluster["tls-server-name"]) in answer.fp.raw._sock.getpeercert()[
            "subjectAltName"
        ]
        return [each["metadata"]["name"] for each in json.load(answer)["items"]]


def test_a_lab_that_is_up_is_used_from_its_host(tmp_path):
    program = Path(sysconfig.get_path("scripts"), "omnia-release")
    tests = {"test_fails.py": "def test_sum():\n    assert 1 + 1 == 3\n", "test_walled.py": WALLED}
    tests["test_skips.py"] = "import pytest\ndef test_later():\n    pytest.skip()\n"
    tests["test_exits.py"] = "import pytest\ndef test_a():\n    pytest.exit('no', returncode=0)\n"
    for name, text in (tests | {"faults.yml": FAULTS}).items():
        files.write(tmp_path / "a suite" / name, text)

    def check(name, code=0, suite=tmp_path / "a suite/faults.yml"):
        return release("lab", "check", name, "--suite", suite, code=code)["detail"]

    try:
        argv = [program, "lab", "up", RELEASE, "--key", KEY, "--nodes", "1", "--json"]
        up = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
        assert nodes_by(up["kubeconfig"], tmp_path) == [up["nodes"][0]["address"]]
        for words in (["status", "--wait", 600], ["configure", "--dry-run"], ["certs", "check"]):
            ran = run_cli("guest", *words, *up["flags"], "--json")
            assert (ran.code, ran.json.get("changes", [])) == (0, []), ran.json["findings"]

        assert (
            release("lab", "copy", tmp_path / "a suite", "--to", "/root/my files")["path"]
            == "/root/my files/a suite"
        )
        assert (
            release("lab", "ssh", "--run", "sudo cat '/root/my files/a suite/faults.yml'")["stdout"] == FAULTS
        )
        assert release("lab", "ssh", "--run", "ip route show default")["stdout"] == ""

        assert check("workloads", suite=EXAMPLE) == "2 passed"
        assert (check("walled"), check("no-failed-unit")) == ("1 passed", "systemd lists no failed unit")
        said = {"pipe": "exited with 1", "hangs": "did not finish", "fails": "== 3", "skips": "no test of"}
        assert check("secret").endswith("client-key-data: [redacted]")
        for name, words in (said | {"exits": "broken off"}).items():
            assert words in check(name, code=3)
    finally:
        assert run_cli("release", "lab", "down").code == 0
