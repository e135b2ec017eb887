"""What the product cannot see, and what it must not take on."""

from ...core import process
from ...core.findings import Owner, Stage
from ..bench import Bench, expect
from ..product import Reply
from .handover import LOOK_SECONDS

# The lab's own monitor sockets and the processes behind them. It only looks, and connects to nothing.
_SIGHT = 'find "$@" -type s 2>/dev/null; grep -lsE "^(qemu-system|libvirtd|virtqemud)" /proc/[0-9]*/comm; :'
OTHER_GROUP = "slurm_control_node"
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
