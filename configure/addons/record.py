"""The cluster's record of the add-ons that were applied."""

from dataclasses import dataclass
from functools import partial

from ..cluster import kubeadm
from ..guests.guest import Guest
from . import system_pods

RECORD = "/api/v1/namespaces/kube-system/configmaps/omnia-guest-addons"


@dataclass(frozen=True)
class Record:
    digests: tuple[str, ...] = ()
    omnia_defaults: bool = True  # not in the record of a version that applied every file as written


async def read(pilot: Guest) -> Record:
    if not (data := (await system_pods.read(pilot, RECORD)).get("data") if pilot.joined else None):
        return Record()
    digests = data.get("applied", "").split() if data.get("format") == "1" else []
    return Record(tuple(digests), data.get("omnia-defaults") == "true")


async def write(pilot: Guest, record: Record) -> None:
    data = {"format": "1", "applied": "\n".join(record.digests)}
    item = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": RECORD.rpartition("/")[2], "namespace": "kube-system"},
        "data": data | {"omnia-defaults": str(record.omnia_defaults).lower()},
    }
    await kubeadm.retried(pilot, partial(pilot.api.apply, RECORD, item))
