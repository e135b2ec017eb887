"""`omnia-guest check-vm` on the definition that the hypervisor reports."""

from typing import Any

from ...profiles import catalog
from ..lab.scenario_state import Bench, Seat, expect
from ..scenarios.hardware import BASE_CPU
from .handover import LOOK_SECONDS, live_facts, memory_agrees

# Every definition must show these.
FACTS = {
    *("arch", "firmware", "secure_boot", "machine", "disk_controller", "nic_models"),
    *("cpu_model", "vcpus", "memory_mib", "guest_agent"),
}
_BRANDS = {BASE_CPU: "QEMU Virtual CPU"}  # what a guest calls the model


def agrees_with_guest(bench: Bench) -> str:
    compared: set[str] = set()
    for seat in bench.seats:
        defined, live = _judged(bench, seat), live_facts(bench, seat)
        compared |= FACTS | set(defined)
        differing = [
            f"{key} is {defined.get(key)} in the definition and {live.get(key)} in the guest"
            for key in sorted(compared)
            if not _agree(key, defined.get(key), live.get(key))
        ]
        expect(not differing, f"{seat.name}: {'; '.join(differing)}")
    return f"definition and guest agree on the verdict, and on {', '.join(sorted(compared))}"


def names_the_fault(bench: Bench) -> str:
    """For a guest that cannot be asked."""
    for seat in bench.seats:
        _judged(bench, seat)
    return f"`check-vm` finds {', '.join(bench.scenario.wrong)} in the definition"


def _judged(bench: Bench, seat: Seat) -> dict[str, Any]:
    """The definition's facts, once `check-vm` has refused just the fields that the scenario breaks."""
    profile = ("--profile", bench.scenario.profile)
    reply = bench.product.run("check-vm", seat.machine.definition, *profile, seconds=LOOK_SECONDS)
    # A definition does not show what is on the seed, and `check-vm` knows of no lab adjustment.
    wrong = set(bench.scenario.wrong) - {"datasource"}
    if seat.guest.hardware.vcpus < catalog.group().minimum.vcpus:
        wrong.add("vcpus")
    named = {each["field"] for each in reply.errors}
    expect(
        (reply.code, named) == (4 if wrong else 0, wrong),
        f"{reply}\nFor {seat.name} it must refuse {', '.join(sorted(wrong)) or 'nothing'}.",
    )
    return dict(reply.body["vms"][0]["facts"])


def _agree(key: str, defined: Any, live: Any) -> bool:
    if defined is None or live is None:
        return False
    if key == "memory_mib":
        return memory_agrees(defined, live)
    if key == "cpu_model":
        # A platform's named model, such as x86-64-v2-AES, is QEMU's own with further flags.
        return _BRANDS.get(BASE_CPU if defined.startswith("x86-64-v") else defined, defined) in live
    return bool(defined == live)
