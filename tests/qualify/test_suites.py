import pytest
from omnia_guest.profiles import catalog
from omnia_guest.qualify.scenarios import hardware, suites


def untested(scenarios):
    return hardware.untested(catalog.profile(), [guest for each in scenarios for guest in each.covers])


def test_the_full_suite_plans_a_boot_for_every_value():
    assert untested(suites.suite("full")) == []


def test_a_value_added_to_the_profile_is_not_covered():
    wider = catalog.profile().model_copy(update={"machine_types": ["q35", "i440fx"]})
    booted = [guest for each in suites.suite("full") for guest in each.covers]
    assert hardware.untested(wider, booted) == ["machine=i440fx"]


@pytest.mark.parametrize(
    "scenario", [suites.WRONG_HARDWARE, suites.BIOS, suites.AGENT.model_copy(update={"look_alike": "other"})]
)
def test_wrong_or_imitated_hardware_covers_nothing(scenario):
    assert untested([scenario]) == untested([])


def test_the_product_takes_each_scenarios_number_of_guests():
    counts = {each.groups.count(catalog.FIRST_GROUP) for each in suites.every_scenario().values()}
    assert counts <= set(catalog.group().node_counts)
