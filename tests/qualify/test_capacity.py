from pathlib import Path

import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.qualify.lab.capacity import Host, fit
from omnia_guest.qualify.lab.provider import Setup
from omnia_guest.qualify.scenarios.suites import ONE_NODE

FOUR = [ONE_NODE.model_copy(update={"name": name}) for name in "abcd"]


@pytest.mark.parametrize(
    ("accelerator", "scenarios", "cores", "memory", "workers", "adjustments"),
    [
        ("kvm", FOUR, 16, 64000, 4, []),
        ("kvm", FOUR, 16, 5000, 2, []),
        ("kvm", FOUR, 1, 64000, 1, []),
        ("tcg", FOUR[:1], 2, 64000, 1, ["patience"]),
        ("tcg", FOUR, 2, 64000, 2, ["patience", "one-vcpu"]),
    ],
)
def test_scenarios_are_fitted_to_the_host(accelerator, scenarios, cores, memory, workers, adjustments):
    fitted = fit(scenarios, Setup(accelerator, Path()), Host(cores, memory, 99000), None)
    assert (fitted.workers, fitted.adjustments["a"]) == (workers, adjustments)
    assert fitted.scenarios[0].guests[0].vcpus == (1 if "one-vcpu" in adjustments else 2)


def test_a_host_that_is_too_small_is_refused_with_all_it_lacks():
    with pytest.raises(Failure) as refused:
        fit([ONE_NODE], Setup("kvm", Path()), Host(8, 1000, 100), None)
    assert [(each.field, each.stage.exit_code) for each in refused.value.findings] == [
        ("memory", 9),
        ("disk", 9),
    ]
