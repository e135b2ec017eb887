"""Whose Kubernetes is on each guest? We never reset a node, so another cluster's is a reason to stop."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from ...core.findings import Finding, Stage
from ..guests.guest import Guest
from ..guests.observed import GROUP_KEY
from ..guests.report import Check, refusal
from ..guests.run import Run

EXPIRY_WARNING = timedelta(days=30)
_IDENTITY = {"cluster.name", "cluster.vip"}


def judge(run: Run) -> Iterator[Check]:
    for guest, finding in _strangers({guest: run.settings(guest) for guest in run.guests}).items():
        describe(run, guest)
        if finding and finding.stage is Stage.CONFIGURATION:
            run.report.nodes[guest.hostname].configuration = "foreign"
        detail = "holds no Kubernetes state" if guest.kubernetes.blank else "belongs to this cluster"
        yield Check.failed("ownership", finding) if finding else Check("ownership", guest.hostname, detail)


def describe(run: Run, guest: Guest) -> None:
    state = run.report.nodes[guest.hostname]
    state.configuration = "configured" if guest.configured else "partial" if guest.claim else "unconfigured"
    if expiries := guest.kubernetes.expiries:
        state.certificates_expire = min(expiries.values()).isoformat()


def warn_of_expiry(run: Run) -> None:
    for guest in run.guests:
        due = {n: e for n, e in guest.kubernetes.expiries.items() if e - datetime.now(UTC) < EXPIRY_WARNING}
        if due:
            message = f"Certificates end on {min(due.values()):%Y-%m-%d}: {', '.join(due)}."
            fix = "Run `omnia-guest certs renew`."
            run.report.warn(Stage.APPLICATION, message, fix, node=guest.hostname, field="certificates")


def _strangers(wanted: dict[Guest, dict[str, str]]) -> dict[Guest, Finding | None]:
    """Pure. Among our own nodes the CA of most, and in a tie that of the earliest, is the cluster's."""
    ours = [guest for guest in wanted if guest.joined and not _differences(guest, wanted[guest])]
    authorities = Counter(guest.kubernetes.authority for guest in ours).most_common(1)
    return {guest: _stranger(guest, wanted[guest], authorities[0][0] if ours else None) for guest in wanted}


def _differences(guest: Guest, settings: dict[str, str]) -> dict[str, tuple[str | None, str]]:
    had = guest.claim.settings if guest.claim else {}
    return {key: (had.get(key), value) for key, value in settings.items() if had.get(key) != value}


def _stranger(guest: Guest, settings: dict[str, str], authority: str | None) -> Finding | None:
    if guest.kubernetes.blank:
        return None
    differences = _differences(guest, settings)
    if guest.claim is None:
        why = "It holds Kubernetes state that omnia-guest did not make, or that a newer version made"
    elif differences.keys() >= _IDENTITY:
        why = f"It belongs to the cluster {differences['cluster.name'][0]} at {differences['cluster.vip'][0]}"
    elif (group := guest.claim.settings.get(GROUP_KEY)) != settings.get(GROUP_KEY):
        why = f"It has joined as a node of {group or 'the control plane'}"
    elif differences:
        key, (had, wanted) = next(iter(differences.items()))
        message = f"It was configured with {key} {had}, and the site now says {wanted}."
        fix = f"This cannot change in a live cluster. Set it back to {had}, or start again on new VMs."
        return Finding(Stage.INPUT, message, fix, node=guest.hostname, field=key, expected=had, found=wanted)
    elif authority and guest.kubernetes.authority not in (None, authority):
        why = "It belongs to another cluster of the same name: its CA differs from the other nodes'"
    else:
        return None
    fix = "Check the node's address. To reuse the VM, have its owner re-create it from the release's disk."
    return refusal(f"{why}. It was left as it is.", fix, "ownership", guest.hostname)
