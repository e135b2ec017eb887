"""Hardware that is wrong on purpose: the product must stop, name cause and owner, and change nothing."""

import re
from functools import partial

from ...core import wait
from ...core.findings import Owner
from ..bench import Bench, Seat, expect
from ..product import Reply
from . import boot
from .handover import LOOK_SECONDS, blamed

_MARK = "/run/omnia-lab-mark"
_SERVICES = "systemctl list-units --type=service --state=running --plain --no-legend | cut -d' ' -f1"
# Any login writes logs and temporary files, and starts the user's own service manager. /run is in memory.
_TRANSIENT = "-path /var/log -o -path /var/tmp -o -path /tmp -o -path /run"
_WRITTEN = f"""
find / -xdev \\( {_TRANSIENT} \\) -prune -o -cnewer {_MARK} -print
{_SERVICES} | grep -v ^user@ | grep -vxFf {_MARK} || true
"""


def refused(bench: Bench) -> str:
    wrong = bench.scenario.wrong
    expect(wrong, "the scenario breaks no field")
    for seat in bench.seats:
        bench.shell(seat, f"{_SERVICES} >{_MARK}")
    reply = _configure_in_vain(bench)
    for seat in bench.seats:
        for field in wrong:
            blamed(reply, 4, Owner.VIRTUALIZATION_OWNER, seat.name, field)
    others = {str(each["field"]) for each in reply.errors} - set(wrong)
    expect(not others, f"{reply}\nNothing is wrong with {', '.join(sorted(others))}.")
    return f"`configure` exited 4, and gave {', '.join(wrong)} to the virtualization owner"


def unchanged(bench: Bench) -> str:
    """Since `refused` began."""
    for seat in bench.seats:
        changed = bench.shell(seat, _WRITTEN).split()
        expect(not changed, f"{seat.name}: these were written or started: {' '.join(changed[:20])}")
    return "no file was written but logs and temporary ones, and no service was started"


def last_words(bench: Bench) -> str:
    pattern = bench.scenario.last_words
    expect(pattern, "the scenario names no last words")
    deadline = wait.Deadline(bench.plan.patience(boot.BOOT_SECONDS))
    for seat in bench.seats:
        boot.watch(seat, deadline, f"print {pattern!r}", partial(_said, seat, pattern))
        seat.machine.disturbances()  # from here on, none is the firmware's
    return f"the console shows {_said(bench.seats[0], pattern)!r}"


def unreachable(bench: Bench) -> str:
    hint = bench.scenario.hint
    reply = _configure_in_vain(bench)
    for seat in bench.seats:
        fix = blamed(reply, 5, Owner.VIRTUALIZATION_OWNER, seat.name)["fix"]
        expect(hint and hint in fix, f"{seat.name}: the advice does not mention {hint!r}: {fix}")
    return f"`configure` exited 5, and told the virtualization owner about the {hint}"


def never_booted(bench: Bench) -> str:
    """Firmware says the same before a boot that works, so look again once the product has given up."""
    for seat in bench.seats:
        expect(not _said(seat, "Linux version|systemd"), f"{seat.name} has started its kernel")
    return f"no kernel started, and {boot.no_reset(bench)}"


def _configure_in_vain(bench: Bench) -> Reply:
    reply = bench.ask("configure", LOOK_SECONDS)
    changes = reply.body.get("changes")
    expect(changes == [], f"{reply}\nIt must report no change, and reported {changes}.")
    return reply


def _said(seat: Seat, pattern: str) -> str:
    match = re.search(f".*(?:{pattern}).*", seat.machine.console() or "")
    return match[0].strip() if match else ""
