"""What the product cannot see, and what it must not take on."""

from ...core import process
from ...core.findings import Owner, Stage
from ..bench import Bench, expect
from .handover import LOOK_SECONDS

# The lab's own monitor sockets and the processes behind them. It only looks, and connects to nothing.
_SIGHT = 'find "$@" -type s 2>/dev/null; grep -lsE "^(qemu-system|libvirtd|virtqemud)" /proc/[0-9]*/comm'
OTHER_GROUP = "slurm_control_node"
# By what is asked for, whose job it is instead.
OUT_OF_SCOPE = {
    "ome": Owner.APPLIANCE_OWNER,
    "polaris": Owner.APPLIANCE_OWNER,
    "sfm": Owner.APPLIANCE_OWNER,
    "ufm": Owner.APPLIANCE_OWNER,
    "oim": Owner.PRODUCT_OWNER,
}


def confined(bench: Bench) -> str:
    look = ["sh", "-c", _SIGHT, "sh", str(bench.plan.folder), *map(str, bench.plan.hidden)]
    ours, theirs = (
        process.run([*wall, "sh", "-c", '"$@"; echo looked', "sh", *look], stage=Stage.PROVIDER, timeout=120)
        for wall in ([], bench.product.confined([]))
    )
    seen, leaked = ours.stdout.split()[:-1], theirs.stdout.split()[:-1]
    expect(any(path.endswith("qmp.sock") for path in seen), "the lab itself sees no monitor socket")
    expect(not leaked, f"the product can see {', '.join(leaked)}")
    return f"of the {len(seen)} hypervisor sockets and processes that the lab sees, the product sees none"


def other_group_refused(bench: Bench) -> str:
    _out_of_scope(bench, Owner.PRODUCT_OWNER, OTHER_GROUP)
    return f"`configure --group {OTHER_GROUP}` exited 8, for the product owner"


def out_of_scope_refused(bench: Bench) -> str:
    for group, owner in OUT_OF_SCOPE.items():
        _out_of_scope(bench, owner, group)
    return f"`configure` exited 8 for {', '.join(OUT_OF_SCOPE)}, and named the owner"


def _out_of_scope(bench: Bench, owner: Owner, group: str) -> None:
    reply = bench.product.on_site("configure", LOOK_SECONDS, "--group", group)
    owners = {each["owner"] for each in reply.errors}
    expect((reply.code, owners) == (8, {owner}), f"{reply}\nFor {group} it must exit 8, and name {owner}.")
