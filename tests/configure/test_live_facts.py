import pytest
from omnia_guest.configure.checks.live_facts import live_facts
from omnia_guest.configure.guests.observed import Agent, CloudInit
from omnia_guest.profiles import catalog
from omnia_guest.profiles.check import check

from tests.configure.readings import GOOD_HARDWARE

PROFILE = catalog.profile()
DANGEROUS = PROFILE.guest_agent.blocked_commands
SEEDED = CloudInit(state="done", datasource="DataSourceNoCloud [seed=/dev/sr0]")
Q35, VIRTIO_NIC = GOOD_HARDWARE.pci


def faults(cloud_init=SEEDED, **changes):
    facts = live_facts(GOOD_HARDWARE.model_copy(update=changes), cloud_init, DANGEROUS)
    return {each.field: each.found for each in check(facts, PROFILE, catalog.group().minimum, "kcp1")}


def agent(*flags, config="", unit="", running=True):
    return Agent(port=True, commands=[["qemu-ga", *flags]] if running else [], config=config, unit=unit)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"disk_drivers": ["sd", "virtio_scsi", "virtio-pci"], "seed_drivers": ["virtio_blk", "virtio-pci"]},
        {"seed_drivers": None},
        {"agent": agent(f"--block-rpcs={','.join(DANGEROUS)}")},
        {"agent": agent("-b", ",".join(DANGEROUS))},
        {"agent": agent("--allow-rpcs=guest-ping")},
        {"agent": agent(config=f"[general]\nblock-rpcs = {';'.join(DANGEROUS)}")},
        {
            "agent": agent(
                running=False, unit=f"ExecStart=\nExecStart=qemu-ga --block-rpcs={','.join(DANGEROUS)}"
            )
        },
    ],
)
def test_a_fitting_guest_passes(changes):
    assert faults(**changes) == {}


@pytest.mark.parametrize(
    ("changes", "field", "found"),
    [
        ({"os_release": 'ID="rhel"\nVERSION_ID="10.0"'}, "os", "rhel 10.0"),
        ({"arch": "aarch64"}, "arch", "aarch64"),
        ({"efi": False}, "firmware", "bios"),
        ({"pci": [Q35 | {"device": "1237"}, VIRTIO_NIC]}, "machine", "i440fx"),
        ({"disk_drivers": ["sd", "ahci"]}, "disk_controller", "sata"),
        ({"disk_drivers": ["sd", "hv_storvsc"]}, "disk_controller", "hv_storvsc"),
        ({"disk_drivers": []}, "disk_controller", "unknown"),
        (
            {"pci": [Q35, VIRTIO_NIC, Q35 | {"device": "100e", "class": "020000"}]},
            "nic_models",
            ["virtio", "e1000"],
        ),
        ({"cpuinfo": GOOD_HARDWARE.cpuinfo.replace(" popcnt", "")}, "cpu_flags", "without popcnt"),
        ({"seed_drivers": ["sr", "ata_piix"]}, "seed_bus", "ide"),
        (
            {"cloud_init": CloudInit(state="done", datasource="DataSourceConfigDrive [net,ver=2]")},
            "datasource",
            "configdrive",
        ),
        ({"cloud_init": CloudInit(state="absent")}, "datasource", "none"),
        (
            {"agent": agent(f"--block-rpcs={','.join(DANGEROUS[1:])}")},
            "guest_agent",
            "unrestricted (it offers guest-exec)",
        ),
        ({"agent": agent("--allow-rpcs=guest-exec")}, "guest_agent", "unrestricted (it offers guest-exec)"),
        ({"vcpus": 1}, "vcpus", 1),
        ({"memory_bytes": 1 << 30}, "memory_mib", 1024),
        ({"disk_bytes": 3 << 30}, "disk_gib", 3),
    ],
)
def test_each_wrong_field_is_named(changes, field, found):
    assert faults(**changes) == {field: found}


def test_a_running_agent_counts_for_more_than_its_unit_file():
    unit = f"ExecStart=qemu-ga --block-rpcs={','.join(DANGEROUS)}"
    assert list(faults(agent=agent(unit=unit))) == ["guest_agent"]
