"""Real labs: bubblewrap, libvirt and QEMU, on a blank disk."""

import json
import signal
import subprocess

import pytest
from omnia_guest.core import files, wait
from omnia_guest.core.findings import Failure
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.qualify import run
from omnia_guest.qualify.lab import accelerator, labs
from omnia_guest.qualify.runner import session
from omnia_guest.qualify.scenarios import suites

from tests.qualify.real import QUICK, alive, kept_lab
from tests.support import run_cli


def test_a_disk_that_does_not_boot_gets_a_signed_failed_record(blank, signer, tmp_path, monkeypatch):
    monkeypatch.setattr(accelerator, "detect", lambda: accelerator.Accelerator("tcg", "chosen by the test"))
    monkeypatch.setattr(suites, "suites", lambda: {"smoke": [QUICK]})
    trust, (disk,) = Trust.of_key(signer.public), blank.glob("*.qcow2")
    before = files.sha256(disk), disk.stat().st_uid

    with pytest.raises(Failure, match="failed at boot: kcp1 stopped booting, with nothing to boot"):
        run.qualify(blank, suite="smoke", signer=signer, trust=trust, workdir=tmp_path / "logs")

    libvirt, proxmox = verify.verify_candidate(blank, trust).records
    assert (libvirt.verdict, libvirt.accelerator, proxmox.verdict) == ("failed", "tcg", "not-run")
    assert [(check.name, check.result) for check in libvirt.checks] == [
        ("boot", "failed"),
        ("console", "skipped"),
    ]
    assert libvirt.untested == proxmox.untested
    assert set(libvirt.versions) == {"libvirt", "qemu"}
    assert "JA-6312" in libvirt.statements[0]
    home = blank / "records" / libvirt.name
    kept = {"record.json", "junit.xml", "quick-kcp1.xml", "quick-kcp1.log", "quick-kcp1.png"}
    (link,) = home.glob("qualify.*.link")
    assert {path.name for path in home.iterdir()} == {*kept, link.name}
    assert (home / "quick-kcp1.png").read_bytes().startswith(b"\x89PNG")
    assert (files.sha256(disk), disk.stat().st_uid) == before
    assert labs.existing() == []


def test_a_kept_lab_can_be_visited_and_ends_cleanly(blank, tmp_path):
    with kept_lab(blank, tmp_path) as (owner, _, inside):
        assert "qemu-system-x86" in inside.values()
        assert "No bootable device" in run_cli("release", "lab", "console").out
        second = run_cli("release", "qualify", blank, "--key", tmp_path / "keys/release.key", "--json")
        assert "Another run holds the lock" in second.errors[0]["message"]

        assert run_cli("release", "lab", "down").code == 0  # by SIGTERM, which takes the path of Ctrl-C
        assert owner.wait(60) == 130
    assert not any(map(alive, inside))
    assert labs.existing() == []
    assert not (blank / "records").exists()
    assert list(tmp_path.glob("state/logs/*/lab/exhibits/quick/kcp1.log"))


def test_nothing_outlives_kill_9_but_a_folder_that_down_removes(blank, tmp_path):
    with kept_lab(blank, tmp_path) as (owner, lab, inside):
        links = json.loads(subprocess.check_output(["ip", "--json", "link"]))
        assert not [link for link in links if link["ifname"] == "lab0"]
        owner.send_signal(signal.SIGKILL)
    assert wait.until(lambda: not any(map(alive, inside)), timeout=60)
    assert lab.folder.exists()
    assert run_cli("release", "lab", "down", lab.name).code == 0
    assert not lab.folder.exists()


def test_the_probe_tells_a_working_accelerator_from_a_broken_one():
    assert accelerator.probe("tcg", 60) is None
    assert "did not start" in accelerator.probe("no-such-accelerator", 60)
    assert "did not finish" in accelerator.probe("tcg", 0.001)


@pytest.mark.slow
def test_workers_share_scenarios_and_the_real_product_is_confined(blank, signer, tmp_path, monkeypatch):
    monkeypatch.setattr(accelerator, "detect", lambda: accelerator.Accelerator("tcg", "chosen by the test"))
    boundary = suites.ONE_NODE.model_copy(update={"checks": ["confined", *suites.SCOPE]})
    silent = suites.BIOS.model_copy(update={"checks": ["unreachable", "check-vm-alone", "never-booted"]})
    trust = Trust.of_key(signer.public)

    ran = session.run(run.verified(blank, trust), trust, [boundary, silent], tmp_path, run.Options(workers=2))

    assert [check for each in ran.outcomes for check in each.checks if check.result != "passed"] == []
    assert len({json.loads(line)["worker"] for line in ran.plan.journal.read_text().splitlines()}) == 2
    definition = (ran.plan.exhibits("one-node") / "kcp1.xml").read_text()
    assert "OVMF_VARS_4M.ms.fd" in definition and "/vms/one-node/kcp1/nvram.fd" in definition
