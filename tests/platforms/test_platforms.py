from pathlib import Path

import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.profiles import catalog, check, platforms
from omnia_guest.profiles.check import HardwareFacts
from omnia_guest.profiles.platforms import page

each_platform = pytest.mark.parametrize("platform", platforms.every(), ids=platforms.names())


def test_each_file_is_named_for_its_platform():
    assert [each.name for each in platforms.every()] == platforms.names()
    assert {"libvirt", "nutanix-ahv", "proxmox"} <= set(platforms.names())


def test_an_unknown_platform_gets_the_list():
    with pytest.raises(Failure) as refused:
        platforms.load("../data/portable-x86-64")
    assert "nutanix-ahv" in refused.value.findings[0].fix


@each_platform
def test_the_advised_vm_meets_the_platforms_profile(platform):
    profile, hardware = catalog.profile(platform.profile), platform.hardware
    same = {"firmware", "secure_boot", "machine", "disk_controller", "guest_agent", "seed_bus"}
    facts = HardwareFacts(
        source="guest",
        arch="x86_64",
        os_id="debian",
        os_version="13",
        nic_models=[hardware.nic_model],
        cpu_flags=profile.cpu.flags,
        datasource=platform.seed_format,
        agent_blocked_commands=profile.guest_agent.blocked_commands,
        **hardware.model_dump(include=same),
    )
    assert check.check(facts, profile, None, None) == []


def test_the_config_drive_has_a_profile_of_its_own():
    first, second = catalog.profile(), catalog.profile("portable-x86-64-configdrive")
    assert (first.version, first.datasource.types) == ("1.0.0", ["nocloud"])
    assert second.datasource.types == ["configdrive"]
    own = {"name", "version", "description", "datasource"}
    assert first.model_dump(exclude=own) == second.model_dump(exclude=own)


def test_the_docs_table_is_current():
    text = (Path(__file__).parents[2] / "docs" / "platforms.md").read_text(encoding="utf-8")
    assert text == page.refreshed(text), "run `make platform-table`"
    stale = text.replace("| Boot check-in |", "| Check-in |")
    assert stale != text == page.refreshed(stale)
