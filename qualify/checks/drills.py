"""Faults in a running control plane. The product must name the owner, and leave the VMs alone."""

from collections.abc import Callable

from ...core import wait
from ...core.findings import Failure, Owner
from ..lab.scenario_state import Bench, Seat, expect
from .handover import CONFIGURE_SECONDS_A_NODE, LOOK_SECONDS, all_ready, blamed

EFFECT_SECONDS = 120  # for a fault, or its end, to show in the guests
RECOVERY_SECONDS = 240
_BREAK = "sed -i -E 's/^( *- )kube-apiserver$/&\\n\\1--no-such-flag/' {0}; grep -q -e --no-such-flag {0}"
_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
_READYZ = "curl -s -m 20 --noproxy '*' --cacert /etc/kubernetes/pki/ca.crt https://{}:6443/readyz"
_CURL_REFUSED = 7


def link_cut(bench: Bench) -> str:
    holder = _holder(bench)
    others = [seat for seat in bench.seats if seat is not holder]
    holder.machine.set_link(False)
    bench.cut_off = holder
    vip = bench.site.cluster.vip
    took_over = f'[ -z "$(ip -o address show to {vip})" ] || {_READYZ.format(vip)}'
    _wait(
        bench,
        f"no other guest served the API at {vip}",
        lambda: any(_says(bench, seat, took_over) == "ok" for seat in others),
    )
    reply = bench.ask("status", LOOK_SECONDS)
    blamed(reply, 5, Owner.VIRTUALIZATION_OWNER, holder.name)
    states = [reply.node(seat.name).get("reachability") for seat in (holder, *others)]
    expect(states == ["unreachable", *["reachable"] * len(others)], f"`status` calls the guests {states}")
    heir = _holder(bench)
    expect(heir is not holder, f"`status` says that {holder.name} still holds the VIP")
    return f"the VIP moved from {holder.name} to {heir.name}; `status` exited 5, for the virtualization owner"


def link_restored(bench: Bench) -> str:
    if not (seat := bench.cut_off):
        raise AssertionError("no link was cut")
    seat.machine.set_link(True)
    _wait(bench, f"{seat.name} did not answer again", lambda: _says(bench, seat, "echo ok") == "ok")
    patience = ("--wait", f"{bench.plan.patience(RECOVERY_SECONDS):g}")
    return all_ready(bench, bench.ask("configure", RECOVERY_SECONDS + CONFIGURE_SECONDS_A_NODE, *patience))


def api_broken(bench: Bench) -> str:
    """Leaves the API server broken, so it is the last drill."""
    holder = _holder(bench)
    seat = next(each for each in reversed(bench.seats) if each is not holder)
    bench.shell(seat, _BREAK.format(_MANIFEST))
    gone = f"{_READYZ.format(seat.guest.node.address)} >/dev/null || echo $?"
    _wait(
        bench,
        f"the API server of {seat.name} did not stop",
        lambda: _says(bench, seat, gone) == str(_CURL_REFUSED),
    )
    reply = bench.ask("status", LOOK_SECONDS)
    blamed(reply, 7, Owner.CLUSTER_ADMINISTRATOR, seat.name, "readyz")
    states = [reply.node(seat.name).get(key) for key in ("reachability", "configuration", "application")]
    expect(states == ["reachable", "configured", "not-ready"], f"`status` calls {seat.name} {states}")
    return f"`status` exited 7: {seat.name} is configured, not ready"


def _holder(bench: Bench) -> Seat:
    """By the product's latest word."""
    holders = [seat for seat in bench.seats if bench.reply and bench.reply.node(seat.name).get("holds_vip")]
    expect(len(holders) == 1, f"the product says that {len(holders)} guests hold the VIP")
    return holders[0]


def _says(bench: Bench, seat: Seat, script: str) -> str | None:
    try:
        return bench.shell(seat, script, 30).strip()
    except Failure:
        return None


def _wait(bench: Bench, otherwise: str, done: Callable[[], bool]) -> None:
    seconds = bench.plan.patience(EFFECT_SECONDS)
    # Each look is a login, which takes CPU from an emulated cluster that is busy recovering.
    expect(
        wait.until(done, timeout=seconds, interval=bench.plan.patience(2)), f"{otherwise} in {seconds:g} s"
    )
