import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from omnia_guest.configure.delivery.handoff_page import Host, Order, script
from omnia_guest.inventory.site import Network, Node
from omnia_guest.profiles import catalog, platforms

from tests.platforms import pve_schema
from tests.support import run_cli

NODE = Node(hostname="kcp1", address="192.0.2.11", mac="52:54:00:12:34:56")
BONDED, STORAGE = "52:54:00:12:34:60", "52:54:00:12:34:70"
NETWORK = {
    "mtu": 9000,
    "vlan": 20,
    "bond": {"macs": {"kcp1": [BONDED]}},
    "nics": {
        "rider": {"vlan": 30, "nodes": {"kcp1": {}}},
        "storage": {"mtu": 4000, "nodes": {"kcp1": {"mac": STORAGE}}},
    },
}
# A session daemon of the test's own, which ends with these namespaces. libvirt needs a user that exists.
APART = "unshare --user --net --pid --fork --kill-child --mount-proc --map-user=daemon --map-group=daemon"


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


def page_of(folder, more, *flags):
    site = yaml.safe_load((folder / "site.yml").read_text().replace("52:54:00:", "52-54-00-"))
    (folder / "site.yml").write_text(yaml.safe_dump(site | more))
    ran = run_cli("guest", "handoff", "--json", *flags)
    assert ran.code == 0, ran.errors
    return Path(ran.json["page"]).read_text()


def test_the_page_names_the_sites_own_traffic_and_no_credential(folder):
    (folder / "password").write_text("mirror-secret")
    mirror = {"url": "http://mirror.example", "username": "puller", "password_file": "password"}
    page = page_of(
        folder,
        {
            "network": {"dns": "192.0.2.53", "ntp": "time.example"},
            "omnia": {"address": "192.0.2.5", "share": "nfs.example:/k8s"},
            "proxy": {"url": "http://squid-user:proxy-secret@proxy.example:3128"},
            "images": {"repository": "oim.example:2225/omnia", "mirrors": [mirror]},
        },
    )
    needed = [
        *("Start on boot", "Never a network boot", "No ballooning", "--affinity negative"),
        *("192.0.2.5 | the VMs | TCP 22", "TCP 179; IP-in-IP", "TCP and UDP 7946", "each other | TCP 10250"),
        *("192.0.2.53 | UDP and TCP 53", "time.example | UDP 123", "nfs.example | TCP 2049"),
        *("oim.example | TCP 2225", "mirror.example | TCP 80", "proxy.example | TCP 3128"),
    ]
    assert [words for words in needed if words not in page] == []
    assert [words for words in ("-secret", "squid-user", "puller", "VLAN", "bond") if words in page] == []


def test_the_page_lists_every_nic_and_who_tags(folder):
    more = {"nodes": [NODE.model_dump(mode="json")], "network": NETWORK}
    page = page_of(folder, more, "--nic-bridge", "storage=san")
    needed = [f"`{BONDED}` | admin, bonded | 9000 | 20, 30", f"`{STORAGE}` | `storage` | 4000 | none"]
    needed += ["The guest tags VLAN 20 and 30 itself", f"--net2 virtio={STORAGE},bridge=san,mtu=4000"]
    assert [words for words in needed if words not in page] == []
    assert "MAC filters can stay" not in page
    for wrong in ("rider=br5", "storage", "storage=a,tag=5"):
        assert run_cli("guest", "handoff", "--nic-bridge", wrong).code == 2


def test_the_config_drives_platform_gets_settings_instead_of_commands(folder):
    shown = run_cli("guest", "handoff", "--profile", "portable-x86-64-configdrive", "--dhcp").out
    assert ("## Nutanix AHV" in shown, "reserve in DHCP" in shown, "```" in shown) == (True, True, False)
    assert all(words in shown for words in ("vm_list=kcp1,kcp2,kcp3", "overcommit off", "no network boot"))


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
    host = Host(image_dir=str(tmp_path / "images"))
    return Order("disk.qcow2", digest, catalog.group().minimum, host, Network.model_validate(NETWORK))


def shell(text, folder, prefix=""):
    argv = [*prefix.split(), "sh", "-c", text]
    with tempfile.TemporaryDirectory() as home:  # short enough for libvirt's sockets
        env = {"PATH": f"{os.defpath}:/usr/sbin", "HOME": home, "XDG_RUNTIME_DIR": home}
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


def facts_of(definition):
    ran = run_cli("guest", "check-vm", definition, "--json")
    assert (ran.code, ran.json["findings"]) == (0, [])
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
    domain = ElementTree.fromstring(xml)
    assert [
        (nic.find("mac").get("address"), nic.find("source").get("bridge"), nic.find("mtu").get("size"))
        for nic in domain.findall("devices/interface")
    ] == [(NODE.mac, "br0", "9000"), (BONDED, "br0", "9000"), (STORAGE, "br1", "4000")]
    assert domain.find("devices/memballoon").get("model") == "none"
    assert [each.tag for each in domain.findall(".//boot/..")] == ["disk"]
    assert "--autostart" in chain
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


@pytest.mark.parametrize("platform", ["libvirt", "proxmox"])
@pytest.mark.parametrize(("present", "goes_on"), [("kcp2", False), ("kcp22", True)])
def test_no_chain_goes_on_where_another_of_the_vms_is(order, tmp_path, platform, present, goes_on):
    stand_ins = f"""
        virsh() {{ printf '%s\\n' web {present}; }}
        qm() {{ printf '%s\\n' 'VMID NAME STATUS' '  101 {present} running'; }}
        install() {{ exit 42; }}
    """
    chain = script(platforms.load(platform), NODE, replace(order, hostnames=["kcp1", "kcp2", "kcp3"]))
    assert shell(stand_ins + chain, tmp_path).returncode == (42 if goes_on else 1)


def qm_options(order):
    steps = script(platforms.load("proxmox"), NODE, order).replace("\\\n", "").split(" &&\n")
    words = shlex.split(
        next(step for step in steps if step.startswith("qm create")).replace("$PWD", "/root")
    )[3:]
    return {key[2:]: value for key, value in zip(words[::2], words[1::2], strict=True)}


@pytest.mark.parametrize("version", pve_schema.VERSIONS)
def test_the_qm_options_are_in_proxmoxs_schema(order, version):
    if not (endpoints := pve_schema.endpoints(version)):
        pytest.skip(pve_schema.ABSENT)
    values = qm_options(order) | {"node": "pve", "vmid": "101"}
    values["scsi0"] = values["scsi0"].replace("=/root/", "=local:import/")  # the check knows only volumes
    assert pve_schema.request_problems(endpoints["/nodes/{node}/qemu"]["POST"], values) == {}


def test_the_qm_options_written_as_a_config_fit_the_profile(order, tmp_path):
    options = qm_options(replace(order, host=Host("vmbr1")))
    assert [options[key] for key in ("onboot", "balloon", "boot", "net1", "net2")] == [
        *("1", "0", "order=scsi0"),
        *(f"virtio={BONDED},bridge=vmbr1,mtu=9000", f"virtio={STORAGE},bridge=vmbr2,mtu=4000"),
    ]
    lines = (f"{key}: {value}\n" for key, value in options.items())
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
