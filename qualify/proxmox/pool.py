"""The VMs of the pool. One is a lab's own only if it is in the pool and its name has that lab's mark."""

from dataclasses import dataclass

from pydantic import BaseModel

from ..lab.provider import fault
from .api import Api, Refused

PREFIX = "omnia-lab-"
_ATTEMPTS = 5


class Resource(BaseModel):
    type: str
    pool: str | None = None
    node: str = ""
    vmid: int = 0


class Status(BaseModel):
    status: str
    qmpstatus: str = "running"
    pid: int | None = None


@dataclass(frozen=True)
class Member:
    path: str  # in the API
    name: str


def members(api: Api) -> list[Member]:
    name = api.server.pool
    listed = [each for each in api.get("cluster/resources", list[Resource]) if each.pool == name]
    if not any(each.type == "pool" for each in listed):
        fix = "Create it, and give the token Pool.Audit on it."
        raise fault(f"The token sees no pool {name}, so what it holds is unknown.", fix, field="pool")
    paths = [f"nodes/{each.node}/qemu/{each.vmid}" for each in listed if each.type == "qemu"]
    # The list takes its names from statistics, which lack a new VM for some seconds.
    return [Member(path, str(config(api, path).get("name", ""))) for path in paths]


def config(api: Api, path: str) -> dict[str, object]:
    return api.get(f"{path}/config", dict[str, object], current=1)


def status(api: Api, path: str) -> Status:
    return api.get(f"{path}/status/current", Status)


def create(api: Api, name: str, options: dict[str, object]) -> str:
    """The new VM's path. Proxmox does not hold a free id for us, so someone else may take it first."""
    attempts = _ATTEMPTS
    while True:
        vmid = api.get("cluster/nextid", int)
        try:
            api.do("POST", f"{api.node}/qemu", vmid=vmid, name=name, pool=api.server.pool, **options)
            return f"{api.node}/qemu/{vmid}"
        except Refused as refused:
            attempts -= 1
            if not attempts or "already exists" not in refused.reason:
                raise


def remove(api: Api, mark: str, name: str | None = None) -> None:
    """Each VM with that mark, or the one of that name. Never by id, which Proxmox gives out again."""
    for member in members(api):
        if member.name.startswith(f"{mark}-") and name in (None, member.name):
            if status(api, member.path).status != "stopped":
                api.do("POST", f"{member.path}/status/stop")
            api.do("DELETE", member.path)
