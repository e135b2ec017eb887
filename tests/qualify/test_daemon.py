"""--connect, against a real libvirtd that the test starts in namespaces of its own."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from omnia_guest.core import files, wait
from omnia_guest.qualify.lab import labs
from omnia_guest.qualify.libvirt import daemon

from tests.qualify.daemons import libvirtd
from tests.qualify.real import entering, kept_lab
from tests.support import run_cli

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="the lab needs root")


def links(inside):
    listed = json.loads(subprocess.check_output([*inside, "ip", "--json", "link"]))
    return {link["ifname"]: link.get("master") for link in listed}


@pytest.mark.slow
@needs_root
def test_a_daemons_guest_is_in_the_labs_network_and_ends_with_kill_9(blank, tmp_path):
    with libvirtd(tmp_path) as (uri, host, guests):
        with kept_lab(blank, tmp_path, "--connect", uri, within=host) as (owner, lab, inside):
            shared = Path(lab.ledger().remembered["shared"])
            assert len(guests()) == 1 and "qemu-system-x86" not in inside.values()
            assert "No bootable device" in run_cli("release", "lab", "console").out
            assert links(entering(lab.first_process()))["lab001a0001"] == "lab0"
            assert not [name for name in links(host) if name.startswith(("vnet", "lab"))]
            owner.send_signal(signal.SIGKILL)
        assert wait.until(lambda: not guests(), timeout=120)
    assert shared.exists()
    assert run_cli("release", "lab", "down").code == 0
    assert not shared.exists() and labs.existing() == []


@needs_root
@pytest.mark.parametrize(
    ("uri", "code"),
    [("qemu+ssh://localhost/system", 2), ("qemu:///session", 2), ("qemu:///system?socket={}/absent", 9)],
)
def test_a_libvirt_that_the_lab_cannot_use_is_refused_at_once(blank, tmp_path, uri, code):
    key = tmp_path / "keys/release.key"
    ran = run_cli("release", "qualify", blank, "--key", key, "--connect", uri.format(tmp_path), "--json")
    assert (ran.code, ran.errors[0]["field"]) == (code, "connect")
    assert labs.existing() == []


def test_down_refuses_a_shared_folder_that_lacks_the_labs_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(daemon, "SHARED_PARENT", tmp_path)
    lab = labs.Lab("dead")
    files.write_json(lab.folder / "lab.json", {"name": "dead", "owner": 1 << 30, "provider": "libvirt"})
    shared = daemon.share(lab)
    (shared / "made-by").write_text("someone else")
    assert run_cli("release", "lab", "down").code == 9
    assert shared.exists() and lab.folder.exists()
