"""The hand-over: the product gets addresses and SSH keys, and nothing else."""

from typing import Any

from ...core.findings import Owner, Stage
from ...profiles.check import REPORTED_MEMORY_SHARE
from ..lab.product import Reply
from ..lab.scenario_state import Bench, Seat, expect
from ..scenarios.hardware import Hardware

LOOK_SECONDS = 180
CONFIGURE_SECONDS_A_NODE = 720  # a slow, shared host took over 24 minutes in emulation


def validate(bench: Bench) -> str:
    reply = bench.ask("validate", LOOK_SECONDS)
    expect(reply.code == 0, str(reply))
    return "every guest meets the profile"


def configure(bench: Bench) -> str:
    reply = bench.ask("configure", CONFIGURE_SECONDS_A_NODE * len(bench.seats))
    return all_ready(bench, reply)


def configure_group(bench: Bench) -> str:
    """Of a further group, once the control plane is ready."""
    reply = bench.ask("configure", CONFIGURE_SECONDS_A_NODE * len(bench.of_group), group=bench.scenario.group)
    return all_ready(bench, reply)


def all_ready(bench: Bench, reply: Reply) -> str:
    checks = reply.body.get("checks", [])
    bench.reported += checks
    expect(reply.code == 0, str(reply))
    expect(checks, "`omnia-guest configure` reported no readiness check")
    for seat in bench.asked:
        node = reply.node(seat.name)
        states = (node.get("configuration"), node.get("application"))
        expect(states == ("configured", "ready"), f"{seat.name} is {states[0]} and {states[1]}")
    return f"configured and ready, by {len(checks)} checks of the product's"


def blamed(reply: Reply, code: int, owner: Owner, node: str, field: str | None = None) -> dict[str, Any]:
    """The error that the product must have reported: for this node, with this exit code and owner."""
    expect(reply.code == code, f"{reply}\nIt must exit with {code}.")
    stage = list(Stage)[code - 1]
    found = [
        each
        for each in reply.errors
        if (each["stage"], each["node"]) == (stage, node)
        and field in (None, *(about["field"] for about in (each, *each.get("consequences", ()))))
    ]
    expect(found, f"{reply}\nIt must report {field or stage} for {node}.")
    for each in found:
        expect(each["owner"] == owner, f"{node}: {each['field']} is given to {each['owner']}, not {owner}")
    return found[0]


def hardware_as_declared(bench: Bench) -> str:
    """Coverage is counted from the declarations, so the live guest must bear them out."""
    for seat in bench.asked:
        wrong = differences(seat.guest.hardware, live_facts(bench, seat))
        expect(not wrong, f"{seat.name}: {'; '.join(wrong)}")
    return "the live facts are those of the declared hardware"


def live_facts(bench: Bench, seat: Seat) -> dict[str, Any]:
    facts = bench.reply.node(seat.name).get("facts") if bench.reply else None
    expect(facts, f"the product reported no facts for {seat.name}")
    return dict(facts or {})


def differences(hardware: Hardware, facts: dict[str, Any]) -> list[str]:
    same_name = {"firmware", "secure_boot", "machine", "disk_controller", "vcpus", "guest_agent", "seed_bus"}
    declared = hardware.model_dump(include=same_name)
    declared |= {"nic_models": [hardware.nic_model], "datasource": hardware.datasource}
    wrong = [
        f"{field} is {facts.get(field)}, not {value}"
        for field, value in declared.items()
        if facts.get(field) != value
    ]
    if lacking := set(hardware.cpu_flags) - set(facts.get("cpu_flags") or []):
        wrong.append(f"cpu_flags lacks {' '.join(sorted(lacking))}")
    if not memory_agrees(hardware.memory_mib, facts.get("memory_mib")):
        wrong.append(f"memory_mib is {facts.get('memory_mib')}, not about {hardware.memory_mib}")
    return wrong


def memory_agrees(given: int, reported: int | None) -> bool:
    return given * REPORTED_MEMORY_SHARE <= (reported or 0) <= given
