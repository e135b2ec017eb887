"""Wrong hardware and work out of scope: the product must stop, name cause and owner, and change nothing."""

import re
from functools import partial

from ...core import process, wait
from ...core.findings import Owner, Stage
from ...inventory.rows import ROLES
from ...profiles import catalog
from ..lab.product import Reply
from ..lab.scenario_state import Bench, Seat, expect
from . import boot
from .handover import LOOK_SECONDS, blamed

_MARK = "/run/omnia-lab-mark"
_SERVICES = "systemctl list-units --type=service --state=running --plain --no-legend | cut -d' ' -f1"
# Any login writes logs and temporary files, and starts the user's own service manager. /run is in memory.
_TRANSIENT = "-path /var/log -o -path /var/tmp -o -path /tmp -o -path /run"
_TRANSIENT += " -o -path /var/lib/systemd/timesync/clock"  # timesyncd touches it once a minute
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


# The lab's own monitor sockets and the processes behind them. It only looks, and connects to nothing.
_SIGHT = 'find "$@" -type s 2>/dev/null; grep -lsE "^(qemu-system|libvirtd|virtqemud)" /proc/[0-9]*/comm; :'
# One of Omnia's that has no group file here.
OTHER_GROUP = next(role for role in ROLES if role not in catalog.group_names())
APPLIANCES = ("ome", "oim")
LIFECYCLE = "restart"


def confined(bench: Bench) -> str:
    look = ["sh", "-c", _SIGHT, "sh", str(bench.plan.folder), *map(str, bench.plan.hidden)]
    seen, leaked = (
        process.run(argv, stage=Stage.PROVIDER, timeout=120).stdout.split()
        for argv in (look, bench.product.confined(look))
    )
    expect(any(path.endswith("qmp.sock") for path in seen), "the lab itself sees no monitor socket")
    expect(not leaked, f"the product can see {', '.join(leaked)}")
    return f"of the {len(seen)} hypervisor sockets and processes that the lab sees, the product sees none"


def other_group_refused(bench: Bench) -> str:
    _out_of_scope(
        bench.product.on_site("configure", LOOK_SECONDS, "--group", OTHER_GROUP), Owner.PRODUCT_OWNER
    )
    return f"`configure --group {OTHER_GROUP}` exited 8, for the product owner"


def out_of_scope_refused(bench: Bench) -> str:
    product = bench.product
    for group in APPLIANCES:
        _out_of_scope(product.on_site("configure", LOOK_SECONDS, "--group", group), Owner.APPLIANCE_OWNER)
    _out_of_scope(
        product.run(LIFECYCLE, bench.seats[0].name, seconds=LOOK_SECONDS), Owner.VIRTUALIZATION_OWNER
    )
    return f"the groups {' and '.join(APPLIANCES)}, and `{LIFECYCLE}`, each exited 8 and named the owner"


def _out_of_scope(reply: Reply, owner: Owner) -> None:
    owners = {each["owner"] for each in reply.errors}
    expect((reply.code, owners) == (8, {owner}), f"{reply}\nIt must exit with 8, and name {owner}.")
