"""One VM on Proxmox, as far as an API token can see and disturb it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core import files
from ...core.findings import Failure
from ..lab.provider import HOST_STATES, Guest, fault
from . import pool, vm_options, volumes
from .api import Api, Refused

_AGENT = {"guest-ping": "POST", "guest-info": "GET", "guest-exec": "POST"}


@dataclass
class Machine:
    api: Api
    guest: Guest
    path: str
    pid: int | None = None  # QEMU's

    @property
    def definition(self) -> Path:
        return self.guest.exhibits / f"{self.guest.node.hostname}.conf"

    def console(self) -> None:
        """Proxmox offers it only as a live terminal, and keeps no log."""

    def screenshot(self) -> None:
        """The API has none."""

    def running(self) -> bool:
        return pool.status(self.api, self.path).status == "running"

    def host_trouble(self) -> str | None:
        """Proxmox does not say who ended a stopped VM, so only a paused one shows its cause."""
        try:
            state = pool.status(self.api, self.path).qmpstatus
        except Failure as failure:
            return str(failure)
        return f"QEMU paused it, in the state {state}" if state in HOST_STATES else None

    def disturbances(self) -> list[str]:
        """Proxmox reports states, not events: a reset shows only in the guest's boot id."""
        before, now = self.pid, pool.status(self.api, self.path)
        self.pid = now.pid
        if now.status != "running":
            return ["a shutdown"]
        seen = ["a new QEMU process"] if before != now.pid else []
        return seen + ([f"the state {now.qmpstatus}"] if now.qmpstatus != "running" else [])

    def set_link(self, up: bool) -> None:
        nic = vm_options.nic(self.guest.hardware, str(self.guest.node.mac), self.api.server, up=up)
        self.api.do("POST", f"{self.path}/config", net0=nic)

    def plug_seed(self) -> None:
        raise fault("A late seed needs a console, which Proxmox's API does not give.", "Run it on libvirt.")

    def ask_agent(self, command: str, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
        method, name = _AGENT.get(command), command.removeprefix("guest-")
        if not method:
            raise fault(f"The lab cannot send {command} through Proxmox.", "Run this check on libvirt.")
        values = {"command": [arguments["path"], *arguments.get("arg", [])]} if arguments else {}
        try:
            reply = self.api.send(method, f"{self.path}/agent/{name}", **values)
        except Refused as refused:
            # A refusal of the token must never pass for the agent's.
            if refused.status != 500:
                raise
            return {"error": {"desc": refused.reason}}
        return {"return": reply if name == "exec" else reply["result"]}


@contextmanager
def started(api: Api, mark: str, guest: Guest, disk: str, *, kvm: bool) -> Iterator[Machine]:
    hardware, name = guest.hardware, f"{mark}-{guest.node.hostname}"
    with ExitStack() as stack:
        seed = None
        # Each removal is arranged first, since a request that got no answer may still have been carried out.
        if guest.seed:
            upload = volumes.Upload(
                guest.seed, files.sha256(guest.seed), name, vm_options.seed_suffix(hardware)
            )
            seed = upload.volume(api)
            stack.callback(volumes.remove, api, seed)
            volumes.upload(api, upload)
        options = vm_options.options(hardware, api.server, disk=disk, seed=seed, mac=str(guest.node.mac))
        stack.callback(pool.remove, api, mark, name)
        stack.callback(api.settle)
        machine = Machine(api, guest, pool.create(api, name, options | {"kvm": int(kvm)}))
        api.do(
            "PUT", f"{machine.path}/resize", disk=vm_options.boot_disk(hardware), size=f"{hardware.disk_gib}G"
        )
        files.write(machine.definition, vm_options.as_conf(pool.config(api, machine.path)))
        api.do("POST", f"{machine.path}/status/start")
        machine.pid = pool.status(api, machine.path).pid
        yield machine
