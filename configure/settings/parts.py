"""Every group of settings, in the order to apply them, and what reading one on a node shows."""

import json
from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from ...core.findings import Failure
from ...inventory.site.kinds import stated
from ..guests.guest import Guest, at_once
from ..guests.report import refusal
from ..guests.run import Run
from . import components, hardening, host, links, logins, objects, runtime, snapshots
from .part import RECORD, Part, Reading, Record, Target, Values

# Those of the operating system, which a node can take before it has joined.
OF_HOST = (
    *(logins.ADMINISTRATORS, links.LINKS, host.HOSTNAME, host.RESOLVER, host.TIME),
    *(runtime.AUTHORITIES, runtime.PROXY, runtime.REGISTRIES, logins.OIM, host.SHARE, components.KUBELET),
)
OF_MEMBER = (
    *(*components.ARGUMENTS, hardening.FILE_MODES, hardening.KUBELET_CONFIG),
    *(components.API_NAMES, objects.LABELS, snapshots.SCHEDULE),
)
OF_OTHER_GROUP = (*OF_HOST, hardening.FILE_MODES, hardening.KUBELET_CONFIG)
OF_CLUSTER = (objects.FOR_JOINERS, objects.KUBE_PROXY, objects.COREDNS)


def readable(run: Run, guests: list[Guest]) -> list[Guest]:
    """Those whose disk, address and cluster are the site's. The others have failed a check already."""
    failed = {
        error.node for error in run.report.errors if error.field in ("build_id", "address", "ownership")
    }
    return [guest for guest in guests if guest.hostname not in failed]


async def targets(run: Run, guests: list[Guest]) -> list[Target]:
    """A key that the site never set is left as the guest has it. One that it has dropped is taken away."""
    records = await at_once(map(_record, guests))
    # The registries' files say themselves that they are ours, so they need no record.
    known = frozenset((*stated(run.site), *runtime.REGISTRIES.keys))
    managed = known.union(*(record.values for record in records if record))
    return [Target(run, guest, record, managed) for guest, record in zip(guests, records, strict=True)]


async def _record(guest: Guest) -> Record | None:
    if not (text := (await guest.remote.read(RECORD))[RECORD]):
        return None
    with suppress(ValidationError):
        return Record.model_validate_json(text)
    fix = (
        "Upgrade omnia-guest if a newer version wrote it. Otherwise remove it: it only says what was applied."
    )
    raise Failure(
        refusal(f"{RECORD} is not a record that this version reads.", fix, "settings", guest.hostname)
    )


def managed(target: Target, parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if target.managed.intersection(part.keys)]


def differences(target: Target, reading: Reading) -> list[Values]:
    return [
        {"key": key, "old": reading.old[key], "new": reading.new[key]}
        for key in reading.differing(target.managed)
    ]


def shown(value: object) -> str:
    return "nothing" if value in (None, [], {}) else value if isinstance(value, str) else json.dumps(value)


def told(difference: Values) -> str:
    key, old, new = difference["key"], shown(difference["old"]), shown(difference["new"])
    if old == new:
        return f"The guest's files for {key} are not those that the site gives."
    return f"{key} is {old} in the guest, and the site says {new}."
