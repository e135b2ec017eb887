import pytest
from omnia_guest.profiles import catalog
from omnia_guest.profiles.check import HardwareFacts, check

PROFILE, SIZES = catalog.profile(), catalog.group().minimum
GOOD = {
    "source": "guest",
    "arch": "x86_64",
    "firmware": "uefi",
    "machine": "q35",
    "disk_controller": "virtio-scsi",
    "nic_models": ["virtio"],
    "cpu_flags": PROFILE.cpu.flags,
    "vcpus": 2,
    "memory_mib": 1940,
    "disk_gib": 20,
    "guest_agent": True,
    "agent_blocked_commands": PROFILE.guest_agent.blocked_commands,
    "os_id": "debian",
    "os_version": "13",
    "datasource": "nocloud",
    "seed_bus": "sata",
}


def judged(**changes):
    found = check(HardwareFacts(**GOOD | changes), PROFILE, SIZES, "kcp1")
    return [(finding.field, finding.severity) for finding in found]


def test_a_matching_guest_passes():
    assert judged() == []


@pytest.mark.parametrize(
    ("fact", "value", "field"),
    [
        ("os_version", "12", "os"),
        ("arch", "aarch64", "arch"),
        ("firmware", "bios", "firmware"),
        ("machine", "i440fx", "machine"),
        ("disk_controller", "sata", "disk_controller"),
        ("nic_models", ["virtio", "e1000"], "nic_models"),
        ("nic_models", [], "nic_models"),
        ("cpu_flags", PROFILE.cpu.flags[1:], "cpu_flags"),
        ("datasource", "configdrive", "datasource"),
        ("seed_bus", "ide", "seed_bus"),
        ("agent_blocked_commands", ["guest-exec"], "guest_agent"),
        ("agent_blocked_commands", None, "guest_agent"),
        ("vcpus", 1, "vcpus"),
        ("memory_mib", 1500, "memory_mib"),
        ("disk_gib", 4, "disk_gib"),
    ],
)
def test_each_wrong_fact_names_its_field(fact, value, field):
    assert judged(**{fact: value}) == [(field, "error")]


def test_unknown_never_passes_silently():
    assert judged(machine=None) == [("machine", "error")]
    assert judged(source="libvirt", machine=None, memory_mib=2048) == [("machine", "warning")]


def test_a_definition_gets_no_allowance_for_memory():
    assert judged(source="proxmox") == [("memory_mib", "error")]
