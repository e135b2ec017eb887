"""The provider with a real guest: behind the stand-in, which is no Proxmox, QEMU boots the uploads."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from omnia_guest.core import process
from omnia_guest.core.findings import Stage
from omnia_guest.evidence.signing.trust import load_trust
from omnia_guest.qualify import run
from omnia_guest.qualify.runner import session
from omnia_guest.qualify.scenarios.hardware import Hardware
from omnia_guest.qualify.scenarios.scenario import Scenario

from tests.platforms.pve import Pve
from tests.support import KEY, RELEASE

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0 or not RELEASE.exists(), reason="needs root, and `make release`"),
]
SCENARIO = Scenario(
    name="small",
    summary="One vCPU is quickest to emulate, and the product refuses it.",
    guests=[Hardware(disk_controller="virtio-scsi", vcpus=1)],
    wrong=["vcpus"],
    checks=["boot", "root-grown", "refused", "hardware-as-declared", "check-vm", "undisturbed"],
)


@pytest.fixture
def pve(own_network, tmp_path):
    script = "tuntap add vmbr1 mode tap\nlink set vmbr1 up\naddress add 198.18.0.1/24 dev vmbr1\n"
    process.run(["ip", "-batch", "-"], stage=Stage.PROVIDER, timeout=60, input=script)
    stand_in = Pve(flags="fpu")

    def powered(vm, on):
        running.close()
        vm.pid = None
        if on:
            argv = qemu(vm.config, stand_in.volumes, tmp_path)
            vm.pid = running.enter_context(
                process.spawn(argv, stage=Stage.PROVIDER, log=tmp_path / "qemu.log")
            ).pid

    stand_in.powered = powered
    with ExitStack() as running:
        yield stand_in
    assert not stand_in.violations


def qemu(config, volumes, folder):
    (disk,) = (data for volid, data in volumes.items() if volid.endswith(".qcow2"))
    (folder / "disk").write_bytes(disk)
    (folder / "seed").write_bytes(volumes[config["sata2"].split(",")[0]])
    size = re.search(r"size=(\w+)", config["scsi0"])[1]
    subprocess.run(["qemu-img", "resize", "-q", "-f", "qcow2", folder / "disk", size], check=True)
    shutil.copy("/usr/share/OVMF/OVMF_VARS_4M.fd", folder / "nvram")
    mac, bridge = re.fullmatch(r"virtio=(.+),bridge=(\w+)", config["net0"]).groups()
    cpu = {"x86-64-v2": "qemu64,-svm,+popcnt,+pni,+sse4.1,+sse4.2,+ssse3"}[config["cpu"]]
    return [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", f"file:{folder}/console.log"),
        *("-machine", config["machine"], "-cpu", cpu, "-smp", config["cores"], "-m", config["memory"]),
        *("-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd"),
        *("-drive", f"if=pflash,format=raw,file={folder}/nvram"),
        *("-drive", f"if=none,id=disk,format=qcow2,cache=unsafe,file={folder}/disk"),
        *("-device", config["scsihw"], "-device", "scsi-hd,drive=disk,bootindex=1"),
        *(
            "-drive",
            f"if=none,id=seed,media=cdrom,format=raw,file={folder}/seed",
            "-device",
            "ide-cd,drive=seed",
        ),
        *("-netdev", f"tap,id=net,ifname={bridge},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,mac={mac},romfile="),
    ]


def test_the_labs_checks_reach_a_guest_that_the_provider_made(server_file, pve, tmp_path):
    trust = load_trust(key=KEY, trust=None)
    file = server_file(addresses="198.18.0.11", vip="198.18.0.10")
    options = session.Options(provider="proxmox", settings={"file": str(file)})
    ran = session.run(run.verified(RELEASE, trust), trust, [SCENARIO], tmp_path / "logs", options)
    assert [each for each in ran.outcomes[0].checks if each.result != "passed"] == []
    assert (ran.plan.accelerator, pve.vms, pve.volumes) == ("tcg", {}, {})
