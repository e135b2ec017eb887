from omnia_guest.profiles import platforms
from omnia_guest.qualify import look_alike, site, suites
from omnia_guest.qualify.hardware import Hardware
from omnia_guest.qualify.libvirt import network
from omnia_guest.qualify.plan import Plan

from tests.seed.test_configdrive import opened

AHV = look_alike.scenario_of(platforms.load("nutanix-ahv"))


def test_the_labs_usual_guest_is_the_one_advised_for_libvirt():
    assert look_alike.hardware_of(platforms.load("libvirt")) == Hardware()


def test_the_full_suite_imitates_each_other_platform_and_counts_none():
    imitations = [each for each in suites.suite("full") if each.look_alike]
    assert {each.look_alike for each in imitations} == set(platforms.names()) - {"libvirt"}
    assert not any(each.covers for each in imitations)


def test_ahv_gets_its_own_profile_dhcp_and_a_drive_without_metadata(tmp_path):
    places = dict.fromkeys(["folder", "workdir", "candidate", "disk"], tmp_path)
    plan = Plan(name="lab", provider="libvirt", accelerator="tcg", scenarios=[AHV], **places)
    made = site.write(tmp_path / "site", plan, AHV, network.describe("lab0", 0, AHV))
    (guest,) = site.guests(made, plan, AHV)
    label, found = opened(guest.seed.read_bytes())
    assert (made.profile, made.network.dhcp) == ("portable-x86-64-configdrive", True)
    assert (label, list(found)) == ("config-2", ["user_data"])
