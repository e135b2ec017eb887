from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omnia_guest.configure.delivery import vmdefs
from omnia_guest.configure.delivery.vmdefs.judge import judge
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.profiles import catalog

from tests.support import run_cli

DISK = "<disk device='disk'><target dev='vda' bus='virtio'/></disk>"
NIC = "<interface type='bridge'><model type='virtio'/></interface>"
CPU = "<cpu mode='custom'><model>Westmere</model></cpu>"
DOMAIN = f"""\
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>kcp1</name>
  <memory unit='GiB'>4</memory>
  <vcpu>2</vcpu>
  <os firmware='efi'>
    <type arch='x86_64' machine='pc-q35-8.2'>hvm</type>
  </os>
  {CPU}
  <devices>
    <disk device='cdrom'><target dev='sda' bus='sata'/></disk>
    {DISK}
    {NIC}
  </devices>
</domain>
"""
CONFIG = """\
# bios%3A seabios
bios: ovmf
boot: order=sata0;scsi0
cores: 2
cpu: x86-64-v2-AES
efidisk0: tank:vm-7-disk-0,efitype=4m,pre-enrolled-keys=1
machine: q35
memory: 4096
name: kcp1
net0: virtio=52:54:00:00:00:01,bridge=vmbr0
sata0: local:iso/kcp1.iso,media=cdrom
scsi0: tank:vm-7-disk-1,size=20G
scsihw: virtio-scsi-single

[before]
bios: seabios
"""


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vms")

    def saver(text, name="vm", encoding="utf-8"):
        (folder / name).write_bytes(text.encode(encoding))
        return folder / name

    return saver


def check(*arguments):
    return run_cli("guest", "check-vm", *arguments, "--json")


def test_both_formats_pass_with_their_facts(save):
    ran = check(save(DOMAIN, "a"), save(CONFIG, "b"))
    common = {"arch": "x86_64", "firmware": "uefi", "machine": "q35", "nic_models": ["virtio"]}
    common |= {"vcpus": 2, "memory_mib": 4096, "guest_agent": False}
    assert (ran.code, ran.json["findings"]) == (0, [])
    assert [vm["facts"] for vm in ran.json["vms"]] == [
        common | {"secure_boot": None, "disk_controller": "virtio-blk", "cpu_model": "Westmere"},
        common | {"secure_boot": True, "disk_controller": "virtio-scsi", "cpu_model": "x86-64-v2-AES"},
    ]


def disk(dev, bus="", more=""):
    return f"<disk><target dev='{dev}' {bus and f'bus={bus!r}'}/>{more}</disk>"


SCSI = "<controller type='scsi' index='0' model='virtio-scsi'/>"
SCSI += "<controller type='scsi' index='1' model='vmpvscsi'/>"
FLASH = "<os><loader type='pflash'{}>/fw/{}</loader>"
EFI = "<os firmware='efi'>"
READINGS = [
    (DOMAIN, "unit='GiB'>4", ">2097152", "memory_mib", 2048),
    (DOMAIN, "unit='GiB'>4", "unit='GB'>4", "memory_mib", 3814),
    (DOMAIN, "<memory unit='GiB'>4</memory>", "<currentMemory unit='M'>99</currentMemory>", "memory_mib", 99),
    (DOMAIN, "<vcpu>2", "<vcpu current='1'>8", "vcpus", 1),
    (DOMAIN, " machine='pc-q35-8.2'", "", "machine", "i440fx"),
    (DOMAIN, EFI, "<os>", "secure_boot", False),
    (DOMAIN, EFI, FLASH.format("", "OVMF_CODE.fd"), "secure_boot", False),
    (DOMAIN, EFI, FLASH.format(" secure='yes'", "OVMF_CODE.secboot.fd"), "secure_boot", None),
    (
        DOMAIN,
        EFI,
        FLASH.format(" secure='yes'", "c.fd") + "<nvram template='/VARS.ms.fd'/>",
        "secure_boot",
        True,
    ),
    (DOMAIN, EFI, "<os><loader type='rom'>/fw/bios.bin</loader>", "firmware", "bios"),
    (
        DOMAIN,
        EFI,
        EFI + "<firmware><feature enabled='yes' name='enrolled-keys'/></firmware>",
        "secure_boot",
        True,
    ),
    (DOMAIN, DISK, "", "disk_controller", "none"),
    (DOMAIN, DISK, DISK + disk("sdb", "sata", "<boot order='2'/>"), "disk_controller", "sata"),
    (DOMAIN, DISK, disk("hdb") + DISK, "disk_controller", "ide"),
    (DOMAIN, DISK, disk("sdb", "scsi"), "disk_controller", "lsi"),
    (DOMAIN, DISK, SCSI + disk("sdb", "scsi"), "disk_controller", "virtio-scsi"),
    (DOMAIN, DISK, SCSI + disk("sdb", "scsi", "<address controller='1'/>"), "disk_controller", "pvscsi"),
    (DOMAIN, DISK, DISK + "<hostdev type='pci'><boot order='1'/></hostdev>", "disk_controller", "hostdev"),
    (
        DOMAIN,
        NIC,
        "<interface type='hostdev'/><interface type='user'/>",
        "nic_models",
        ["hostdev", "rtl8139"],
    ),
    (DOMAIN, "type='virtio'", "type='virtio-non-transitional'", "nic_models", ["virtio"]),
    (DOMAIN, NIC, "<channel><target name='org.qemu.guest_agent.0'/></channel>", "guest_agent", True),
    (DOMAIN, CPU, "<cpu mode='host-model'><model>Penryn</model></cpu>", "cpu_model", "host-model"),
    (
        DOMAIN,
        CPU,
        "<qemu:commandline><qemu:arg value='-cpu'/><qemu:arg value='kvm64'/></qemu:commandline>",
        "cpu_model",
        "kvm64",
    ),
    (CONFIG, "cores: 2", "cores: 4\nsockets: 2", "vcpus", 8),
    (CONFIG, "cores: 2", "cores: 4\nvcpus: 3", "vcpus", 3),
    (CONFIG, "memory: 4096", "memory: current=8192", "memory_mib", 8192),
    (CONFIG, "machine: q35", "machine: viommu=intel,type=pc-q35-9.2+pve1", "machine", "q35"),
    (CONFIG, "cores: 2", "args: -machine type=pc,accel=kvm", "machine", "i440fx"),
    (CONFIG, "cores: 2", "args: -smp 8", "vcpus", None),
    (CONFIG, "efitype=4m,", "", "secure_boot", False),
    (CONFIG, "cpu: x86-64-v2-AES", "cpu: flags=+aes,cputype=host", "cpu_model", "host"),
    (CONFIG, "cores: 2", "agent: fstrim_cloned_disks=1,enabled=1", "guest_agent", True),
    (CONFIG, "cores: 2", "agent: 0,fstrim_cloned_disks=1", "guest_agent", False),
    (
        CONFIG,
        "cores: 2",
        "net10: e1000,bridge=b\nnet2: bridge=b,model=vmxnet3",
        "nic_models",
        ["virtio", "vmxnet3", "e1000"],
    ),
    (CONFIG, "order=sata0;scsi0", "order=hostpci0;scsi0\nhostpci0: 01:00", "disk_controller", "hostdev"),
    (CONFIG, "order=sata0;scsi0", "dc\nbootdisk: virtio1\nvirtio1: tank:d", "disk_controller", "virtio-blk"),
    (CONFIG, "boot: order=sata0;scsi0", "ide0: tank:vm-7-cloudinit", "disk_controller", "virtio-scsi"),
]


@pytest.mark.parametrize(("text", "old", "new", "fact", "value"), READINGS, ids=range(len(READINGS)))
def test_readings(save, text, old, new, fact, value):
    assert old in text
    assert getattr(vmdefs.read(save(text.replace(old, new))).facts, fact) == value


@pytest.mark.parametrize(
    ("text", "old", "new", "field", "line", "setting"),
    [
        (DOMAIN, EFI, "<os>", "firmware", 5, EFI),
        (DOMAIN, "pc-q35-8.2", "pc", "machine", 6, "machine='q35'"),
        (DOMAIN, "bus='virtio'", "bus='sata'", "disk_controller", 11, "bus='virtio'"),
        (DOMAIN, "type='virtio'", "type='e1000e'", "nic_models", 12, "<model type='virtio'/>"),
        (DOMAIN, CPU, "", "cpu_flags", None, "<model>Westmere</model>"),
        (DOMAIN, "</model>", "</model><feature policy='disable' name='sse4.2'/>", "cpu_flags", 8, "<cpu"),
        (DOMAIN, "<vcpu>2", "<vcpu>1", "vcpus", 4, "<vcpu>2</vcpu>"),
        (CONFIG, "bios: ovmf\n", "", "firmware", None, "bios: ovmf"),
        (CONFIG, "machine: q35", "machine: pc-i440fx-9.0", "machine", 7, "machine: q35"),
        (CONFIG, "virtio-scsi-single", "megasas", "disk_controller", 13, "scsihw: virtio-scsi-single"),
        (CONFIG, "x86-64-v2-AES", "kvm64", "cpu_flags", 5, "cpu: x86-64-v2-AES"),
        (CONFIG, "4096", "1024", "memory_mib", 8, "memory: 2048"),
    ],
    ids=range(12),
)
def test_a_wrong_field_is_named_with_its_setting(save, text, old, new, field, line, setting):
    ran = check(save(text.replace(old, new)))
    (error,) = ran.errors
    assert (ran.code, error["field"], error["line"], error["owner"]) == (
        4,
        field,
        line,
        "virtualization-owner",
    )
    assert setting in error["fix"]


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("x86-64-v2-AES", "host", "cpu_flags"),
        ("[before]", "[PENDING]", "pending"),
        ("name: kcp1", "ide2: tank:vm-7-cloudinit,media=cdrom", "datasource"),
        ("order=sata0;scsi0", "order=net0", "boot"),
        ("size=20G", "size=3G", "disk_gib"),
        ("name: kcp1", "args: -device e1000", "args"),
        ("# bios%3A seabios", "root@pve:~# qm config 7", "config"),
    ],
)
def test_what_cannot_be_judged_does_not_pass_silently(save, old, new, field):
    ran = check(save(CONFIG.replace(old, new)))
    assert (ran.code, [each["field"] for each in ran.json["findings"]]) == (0, [field])


MEMORY = "<currentMemory unit='MiB'>{}</currentMemory><vcpu>"
BOOTS = "<boot order='{}'/>"


def ballooned(current, device):
    return DOMAIN.replace("<vcpu>", MEMORY.format(current)).replace(NIC, f"{NIC}<memballoon {device}/>")


def ordered(of_disk, of_nic):
    text = DOMAIN.replace(DISK, disk("vda", more=BOOTS.format(of_disk)))
    return text.replace("</interface>", f"{BOOTS.format(of_nic)}</interface>")


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        (CONFIG.replace("sata0;scsi0", "sata0;net0;scsi0"), [("boot", 3)]),
        (CONFIG.replace("order=sata0;scsi0", "ncd"), [("boot", 3)]),
        (CONFIG.replace("order=sata0;scsi0", "cdn\nbootdisk: scsi0"), []),
        (CONFIG.replace("order=sata0;scsi0", "cdn"), [("boot", 3)]),  # c is `bootdisk`, and there is none
        (CONFIG.replace("boot: order=sata0;scsi0", "bootdisk: scsi0"), []),
        (CONFIG.replace("boot: order=sata0;scsi0", ""), [("boot", None)]),
        (
            CONFIG.replace("order=sata0;scsi0", "legacy=nc\nbootdisk: scsi0").replace("net0", "net3"),
            [("boot", 3)],
        ),
        (CONFIG.replace("sata0;scsi0", "net1;scsi0"), []),
        (CONFIG.replace("sata0;scsi0", "sata0"), [("boot", 3)]),
        (CONFIG.replace("name: kcp1", "args: -boot order=n"), [("args", 9)]),
        (CONFIG.replace("name: kcp1", "balloon: 512\nshares: 0"), [("balloon", 9)]),
        (ballooned(512, "model='virtio' autodeflate='on'"), [("balloon", 4)]),
        (ballooned(4096, "model='virtio' autodeflate='on'"), []),
        (ballooned(512, "model='none'"), []),
        (CONFIG.replace("sata0;scsi0", "scsi0;net0"), []),
        (CONFIG.replace("name: kcp1", "balloon: 512"), [("balloon", 9)]),
        (CONFIG.replace("name: kcp1", "balloon: 0"), []),
        (CONFIG.replace("name: kcp1", "balloon: 4096"), []),
        (CONFIG.replace("size=20G", "size=20G,cache=unsafe"), [("cache", 12)]),
        (CONFIG.replace("size=20G", "size=20G,cache=writeback"), []),
        (CONFIG.replace("media=cdrom", "media=cdrom,cache=unsafe"), []),
        (ordered(10, 2), [("boot", 12)]),
        (ordered(2, 10), []),
        (DOMAIN.replace("</os>", "<boot dev='network'/><boot dev='hd'/></os>"), [("boot", 7)]),
        (DOMAIN.replace("</os>", "<boot dev='hd'/><boot dev='network'/></os>"), []),
        (DOMAIN.replace("<vcpu>", MEMORY.format(512)), [("balloon", 4)]),
        (DOMAIN.replace("<vcpu>", MEMORY.format(4096)), []),
        (DOMAIN.replace(DISK, disk("vda", more="<driver cache='unsafe'/>")), [("cache", 11)]),
        (DOMAIN.replace(DISK, disk("vda", more="<driver cache='none'/>")), []),
    ],
    ids=range(29),
)
def test_a_setting_that_fits_but_endangers_the_node_is_a_warning(save, bundled, text, warned):
    findings = judge(vmdefs.read(save(text)), *bundled)
    assert [(each.field, each.line) for each in findings] == warned
    assert all(each.severity == "warning" for each in findings)


def test_all_three_risks_are_named_at_once_and_the_vm_still_fits(save):
    config = CONFIG.replace("sata0;scsi0", "net0").replace("name: kcp1", "balloon: 512")
    domain = ordered(2, 1).replace("<vcpu>", MEMORY.format(512))
    domain = domain.replace("<target dev='vda'", "<driver cache='unsafe'/><target dev='vda'")
    ran = check(save(config.replace("size=20G", "size=20G,cache=unsafe"), "a"), save(domain, "b"))
    assert (ran.code, [each["field"] for each in ran.json["findings"]]) == (
        0,
        ["boot", "balloon", "cache"] * 2,
    )
    assert "a NIC and no disk" in ran.json["findings"][0]["message"]


@pytest.mark.parametrize(
    ("policy", "flags", "warned"),
    [("require", 7, []), ("require", 6, ["cpu_flags"]), ("optional", 7, ["cpu_flags"])],
)
def test_the_hosts_cpu_is_known_to_have_the_flags_that_the_domain_requires(save, policy, flags, warned):
    names = ["cx16", "lahf_lm", "pni", "popcnt", "sse4.1", "sse4.2", "ssse3"][:flags]
    features = "".join(f"<feature policy='{policy}' name='{name}'/>" for name in names)
    ran = check(save(DOMAIN.replace(CPU, f"<cpu mode='host-model'>{features}</cpu>")))
    assert (ran.code, [each["field"] for each in ran.json["findings"]]) == (0, warned)


def test_a_mistyped_firmware_is_named_as_the_cause(save):
    ran = check(save(CONFIG.replace("bios: ovmf", "bios: OVMF")))
    assert [(each["field"], each["line"]) for each in ran.json["findings"]] == [
        ("firmware", 2),
        ("config", 2),
    ]


def test_a_profile_file_replaces_the_bundled_one(save):
    text = catalog.profile_files()[-1].read_text()
    stricter = check(save(CONFIG), "--profile", save(text.replace("cx16", "avx2"), "profile.yml"))
    assert [each["found"] for each in stricter.errors] == ["without avx2"]
    untracked = check(save(CONFIG), "--profile", save(text.replace("cx16", "sha_ni"), "profile.yml"))
    assert (untracked.code, untracked.json["findings"][0]["found"]) == (0, "unknown")


def test_of_virt_installs_two_stages_the_last_counts(save):
    found = vmdefs.read(save(DOMAIN + DOMAIN.replace("<vcpu>2", "<vcpu>6")))
    assert (found.facts.vcpus, found.lines["vcpus"]) == (6, 18)
    assert "more than one VM" in check(save(DOMAIN + DOMAIN.replace("kcp1", "kcp2"))).errors[0]["message"]


LAUGHS = "".join(f"<!ENTITY e{n + 1} '{f'&e{n};' * 10}'>" for n in range(12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"<!DOCTYPE d [<!ENTITY e0 'ha'>{LAUGHS}]><domain>&e12;</domain>", "entities"),
        ("<a>" * 60_000, "limit of 50,000"),
        (DOMAIN[:200], "Not valid XML"),
        ("<network><name>x</name></network>", "not a libvirt domain"),
        (DOMAIN.replace("<vcpu>2", "<vcpu>two"), "whole number"),
        (CONFIG.replace("4096", "4G"), "whole number"),
        ("arch: amd64\nrootfs: tank:subvol-7\n", "container"),
        ("hello\n", "neither"),
        ("", "neither"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_does_not_hide_the_others(save, text, words):
    ran = check(save(text, "bad"), save(CONFIG.replace("q35", "pc"), "wrong"))
    assert (ran.code, [each["stage"] for each in ran.errors], len(ran.json["vms"])) == (
        2,
        ["input", "profile"],
        1,
    )
    assert words in ran.errors[0]["message"]


@pytest.mark.parametrize(
    "text", [f"\n<?xml version='1.0' encoding='UTF-8'?>\n{DOMAIN}", CONFIG], ids=range(2)
)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_as_powershell_saves_it(save, text, encoding):
    assert vmdefs.read(save(text.replace("\n", "\r\n"), "b", encoding)).facts == vmdefs.read(save(text)).facts


@settings(max_examples=150)
@given(
    st.sampled_from([DOMAIN, CONFIG]),
    st.integers(0, 450),
    st.integers(0, 20),
    st.text("<>'=,;:\n[] 9-", max_size=3),
)
def test_a_damaged_definition_is_judged_or_refused(save, bundled, text, at, cut, junk):
    with suppress(Failure):
        findings = judge(vmdefs.read(save(text[:at] + junk + text[at + cut :])), *bundled)
        assert all(each.fix and each.file for each in findings)


@pytest.fixture(scope="module")
def bundled():
    return catalog.profile(), catalog.group().minimum


def test_the_profile_command_shows_all_eight_fields():
    assert run_cli("guest", "profile", "--json").json["profile"]["name"] == catalog.DEFAULT_PROFILE
    shown = run_cli("guest", "profile").out
    assert all(
        word in shown
        for word in ("debian 13", "x86_64", "uefi", "q35", "virtio", "x86-64-v2", "nocloud", "agent")
    )
    assert run_cli("guest", "profile", "no-such").code == 2


def test_a_group_brings_its_own_sizes(save, monkeypatch, tmp_path):
    small = catalog.group().model_dump() | {"minimum": {"vcpus": 1, "memory_mib": 1024, "disk_gib": 8}}
    files.write_json(path := tmp_path / "login_node.yml", small)
    bundled = catalog.group_files()
    monkeypatch.setattr(catalog, "group_files", lambda: [*bundled, path])
    definition = save(DOMAIN.replace("<vcpu>2", "<vcpu>1"))
    flags = ([], ["--group", "login_node_x86_64"], ["--group", "nobody"])
    assert [check(definition, *each).code for each in flags] == [4, 0, 2]
