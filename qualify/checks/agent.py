"""The guest agent, as the hypervisor's owner meets it."""

from typing import Any

from ...core import wait
from ...core.findings import Owner
from ...profiles import catalog
from ..lab.scenario_state import Bench, Seat, expect
from .handover import LOOK_SECONDS, blamed

ANSWER_SECONDS = 30
_HARMLESS = {"path": "/usr/bin/true"}
_LIFT = """
unit=qemu-guest-agent.service
mkdir -p /run/systemd/system/$unit.d
printf '[Service]\\nExecStart=\\nExecStart=/usr/sbin/qemu-ga\\n' >/run/systemd/system/$unit.d/99-lab.conf
systemctl daemon-reload
systemctl restart $unit
"""


def restricted(bench: Bench) -> str:
    blocked = catalog.profile(bench.scenario.profile).guest_agent.blocked_commands
    for seat in bench.seats:
        info = _answer(bench, seat, "guest-info")
        enabled = {each["name"] for each in info["supported_commands"] if each["enabled"]}
        offered = sorted(enabled & set(blocked))
        expect(not offered, f"{seat.name}: its agent offers {', '.join(offered)}")
        reply = seat.machine.ask_agent("guest-exec", _HARMLESS)
        # Any other error, such as a time-out, would show nothing.
        expect("disabled" in str(reply.get("error")), f"{seat.name}: guest-exec was not refused: {reply}")
    return f"the agent answers, refuses guest-exec, and offers none of the {len(blocked)} blocked commands"


def unrestricted(bench: Bench) -> str:
    """Lifts the restriction for good, so it comes after the checks that need a sound guest."""
    for seat in bench.seats:
        bench.shell(seat, _LIFT)
        _answer(bench, seat, "guest-exec", _HARMLESS)
    reply = bench.ask("validate", LOOK_SECONDS)
    for seat in bench.seats:
        blamed(reply, 4, Owner.VIRTUALIZATION_OWNER, seat.name, "guest_agent")
    return "once the agent ran a program, `validate` exited 4 and named guest_agent"


def _answer(bench: Bench, seat: Seat, command: str, arguments: dict[str, str] | None = None) -> Any:
    replies = []

    def answered() -> bool:
        replies.append(seat.machine.ask_agent(command, arguments))
        return "return" in replies[-1]

    done = wait.until(answered, timeout=bench.plan.patience(ANSWER_SECONDS), interval=2)
    expect(done, f"{seat.name}: its agent did not carry out {command}: {replies[-1]}")
    return replies[-1]["return"]
