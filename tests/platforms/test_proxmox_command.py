"""`omnia-release qualify` with the stand-in, through the lab's real workers. No guest runs behind it."""

import socket
from pathlib import Path

import pytest
from omnia_guest.evidence.release import supplement, verify
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.qualify.lab import labs
from omnia_guest.qualify.scenarios import suites
from omnia_guest.qualify.scenarios.hardware import Hardware
from omnia_guest.qualify.scenarios.scenario import Scenario

from tests import support
from tests.platforms.pve_http import SECRET


@pytest.fixture
def qualify(candidate, signer, tmp_path):
    def run(*options, folder=candidate):
        key = tmp_path / "keys" / "release.key"
        return support.run_cli("release", "qualify", folder, "--key", key, "--json", *options)

    return run


@pytest.fixture
def stored(candidate, signer):
    return lambda: verify.verify_candidate(candidate, Trust.of_key(signer.public)).records


def test_a_run_is_recorded_with_what_it_left_out_and_without_the_token(
    qualify, server_file, pve, stored, tmp_path, monkeypatch
):
    powered = Scenario(name="powered", summary="", guests=[Hardware()], checks=["no-reset", "console"])
    monkeypatch.setattr(suites, "suites", lambda: {"smoke": [powered, suites.BIOS]})
    seen, readable = [], []

    def look_while_it_runs(usual):
        seen.extend(command_lines())
        inside = Path(f"/proc/{labs.existing()[0].first_process()}/root", tmp_path.relative_to("/"))
        readable.extend((inside / name).is_file() for name in ("ca.pem", "token"))
        return usual()

    pve.once("POST", "/start", look_while_it_runs)
    ran = qualify("--proxmox", server_file())
    assert ran.code == 0, ran.out
    (record,) = stored()
    assert (record.platform, record.verdict, record.accelerator) == ("proxmox", "qualified", "kvm")
    assert record.versions == {"proxmox": "9.1.1"}
    assert record.reason.endswith("powered:console, bios")
    assert (pve.vms, pve.volumes) == ({}, {})

    assert readable == [True, False]
    assert any(b"test_scenarios.py" in line for line in seen)
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != "token"]
    assert not any(SECRET.encode() in each for each in [*seen, *written, (ran.out + ran.err).encode()])


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_bytes()
        except OSError:
            continue


def test_a_node_that_cannot_meet_the_profile_is_unsupported(qualify, server_file, pve, stored):
    pve.flags = "fpu vmx cx16 lahf_lm pni popcnt sse4_1 ssse3"
    ran = qualify("--proxmox", server_file())
    assert (ran.code, [each["field"] for each in ran.errors]) == (9, ["cpu_flags"])
    (record,) = stored()
    assert (record.verdict, record.reason) == ("unsupported", "cpu_flags: The node's CPU lacks sse4_2.")


def test_with_no_server_it_is_not_run(qualify, stored):
    assert qualify("--provider", "proxmox").code == 9
    assert [(each.verdict, each.accelerator) for each in stored()] == [("not-run", None)]


def test_a_silent_server_is_not_run_and_replaces_no_result(qualify, server_file, candidate, signer, stored):
    support.add_record(candidate, signer, platform="proxmox")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = qualify("--proxmox", server_file(url=f"127.0.0.1:{closed.getsockname()[1]}"))
    assert (ran.code, ran.json["record"]["verdict"]) == (9, "not-run")
    assert [each.verdict for each in stored()] == ["qualified"]


def test_a_fault_in_the_set_up_is_no_verdict(qualify, server_file, stored):
    assert (qualify("--proxmox", server_file(disk_storage="absent")).code, stored()) == (9, [])


def test_a_published_release_gets_a_supplement(qualify, server_file, pve, signer, tmp_path):
    release, _ = support.make_release(tmp_path)
    pve.arch = "aarch64"
    assert qualify("--proxmox", server_file(), folder=release).errors[0]["field"] == "out"
    assert qualify("--proxmox", server_file(), "--out", tmp_path / "later", folder=release).code == 9
    trust = Trust.of_key(signer.public)
    (record,) = supplement.verify(tmp_path / "later", verify.verify_release(release, trust), trust)
    assert record.verdict == "unsupported"


@pytest.mark.parametrize(
    ("options", "field"),
    [
        (["--provider", "libvirt"], "provider"),
        (["--connect", "test:///default"], "provider"),
        (["--scenario", "bios"], "scenario"),
        (["--suite", "full"], "addresses"),
    ],
)
def test_a_request_that_cannot_work_reaches_no_server(qualify, server_file, pve, options, field):
    ran = qualify("--proxmox", server_file(addresses="127.0.0.11"), *options)
    assert (ran.code, [each["field"] for each in ran.errors], pve.requests) == (2, [field], [])
