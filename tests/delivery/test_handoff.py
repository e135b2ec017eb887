import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from omnia_guest.configure.delivery.handoff_page import Host, Order, script
from omnia_guest.inventory.site import Node
from omnia_guest.profiles import catalog, platforms

from tests.support import run_cli

NODE = Node(hostname="kcp1", address="192.0.2.11", mac="52:54:00:12:34:56")
# A session daemon of the test's own, which ends with these namespaces.
APART = "unshare --user --net --pid --fork --kill-child --mount-proc --map-user=1000 --map-group=1000"


def test_the_page_holds_what_the_owner_needs_and_no_secret(folder):
    assert run_cli("guest", "seed").code == 0
    ran = run_cli("guest", "handoff", "--bridge", "admin", "--json")
    page = Path(ran.json["page"]).read_text()
    (disk,) = folder.glob("release/*.qcow2")
    needed = [
        *(hashlib.sha256(disk.read_bytes()).hexdigest(), "development grade", "4 vCPUs, 16384 MiB"),
        *("52:54:00:12:34:58", "resize it to 100 GiB", "Separate hosts", "2 of 3", "fdatasync", "VRRP"),
        *("192.0.2.10", "10.233.64.0/18", "secret", "not an Omnia security control"),
        *(command for vm in ran.json["vms"] for command in vm["commands"].values()),
    ]
    assert [words for words in needed if words not in page] == []
    assert (page.count("virt-install --name"), page.count("qm create"), page.count("bridge=admin")) == (
        3,
        3,
        6,
    )
    assert "PRIVATE" not in page


def test_the_config_drives_platform_gets_settings_instead_of_commands(folder):
    shown = run_cli("guest", "handoff", "--profile", "portable-x86-64-configdrive", "--dhcp").out
    assert ("## Nutanix AHV" in shown, "reserve in DHCP" in shown, "```" in shown) == (True, True, False)


@pytest.mark.parametrize(
    "flags", [("--bridge", "a,model=e1000"), ("--image-dir", "/a b"), ("--storage", "$HOME")]
)
def test_a_name_that_would_change_a_command_is_refused(folder, flags):
    assert run_cli("guest", "handoff", *flags).code == 2


@pytest.fixture
def order(tmp_path):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", tmp_path / "disk.qcow2", "1G"], check=True)
    (tmp_path / "kcp1.iso").write_bytes(bytes(4096))
    (tmp_path / "images").mkdir()
    digest = hashlib.sha256((tmp_path / "disk.qcow2").read_bytes()).hexdigest()
    return Order("disk.qcow2", digest, catalog.group().minimum, Host(image_dir=str(tmp_path / "images")))


def shell(text, folder, prefix=""):
    argv = [*prefix.split(), "sh", "-c", text]
    with tempfile.TemporaryDirectory() as home:  # short enough for libvirt's sockets
        env = {"PATH": f"{os.defpath}:/usr/sbin", "HOME": home, "XDG_RUNTIME_DIR": home}
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


def facts_of(definition):
    ran = run_cli("guest", "check-vm", definition, "--json")
    assert ran.code == 0, ran.errors
    return ran.json["vms"][0]["facts"]


def test_the_real_virt_install_makes_a_domain_that_fits_the_profile(order, tmp_path):
    if not shutil.which("virt-install") or shell("true", tmp_path, APART).returncode:
        pytest.skip("needs virt-install and user namespaces")
    chain = script(platforms.load("libvirt"), NODE, order)
    ran = shell(f"{chain} --connect qemu:///session --print-xml >kcp1.xml", tmp_path, APART)
    assert ran.returncode == 0, ran.stderr
    facts, xml = facts_of(tmp_path / "kcp1.xml"), (tmp_path / "kcp1.xml").read_text()
    assert (facts["disk_controller"], facts["secure_boot"], facts["memory_mib"]) == (
        "virtio-blk",
        False,
        2048,
    )
    assert NODE.mac in xml
    assert "virtual size: 20 GiB" in shell("qemu-img info images/kcp1.qcow2", tmp_path).stdout
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "images").iterdir()} == {0o600}


def test_the_libvirt_chain_stops_at_a_wrong_digest_or_an_existing_disk(order, tmp_path):
    def steps_before_virt_install(order):
        return shell(
            script(platforms.load("libvirt"), NODE, order).partition("virt-install")[0] + "true", tmp_path
        )

    assert steps_before_virt_install(replace(order, sha256="0" * 64)).returncode
    assert not list((tmp_path / "images").iterdir())
    (disk := tmp_path / "images/kcp1.qcow2").write_text("a running node")
    assert steps_before_virt_install(order).returncode
    assert disk.read_text() == "a running node"


def test_the_qm_options_written_as_a_config_fit_the_profile(order, tmp_path):
    steps = script(platforms.load("proxmox"), NODE, order).replace("\\\n", "").split(" &&\n")
    options = shlex.split(next(step for step in steps if step.startswith("qm create")))[3:]
    lines = (f"{key[2:]}: {value}\n" for key, value in zip(options[::2], options[1::2], strict=True))
    (tmp_path / "101.conf").write_text("".join(lines))
    facts = facts_of(tmp_path / "101.conf")
    assert (facts["disk_controller"], facts["secure_boot"], facts["vcpus"]) == ("virtio-scsi", True, 2)


@pytest.mark.parametrize(
    ("gib", "shown", "starts"),
    [(20, "20G", True), (20, "3G", False), (20, "120G", False), (1024, "1T", True)],
)
def test_the_qm_chain_starts_no_vm_whose_disk_did_not_grow(order, tmp_path, gib, shown, starts):
    order = replace(order, sizes=order.sizes.model_copy(update={"disk_gib": gib}))
    stand_ins = f"""
        install() {{ :; }}
        pvesh() {{ echo 101; }}
        qm() {{ case $1 in config) echo scsi0: a:disk,size={shown};; start) touch on;; esac; }}
    """
    ran = shell(stand_ins + script(platforms.load("proxmox"), NODE, order), tmp_path)
    assert (ran.returncode == 0, (tmp_path / "on").exists()) == (starts, starts)
