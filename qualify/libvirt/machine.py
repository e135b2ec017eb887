"""One libvirt domain: its XML, and a QMP monitor of the lab's own to watch and disturb it."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import jinja2
import libvirt
import libvirt_qemu
from qemu.qmp import QMPError
from qemu.qmp.legacy import QEMUMonitorProtocol

from ...core import files, process, wait
from ...core.findings import Failure, Stage
from ..lab import console
from ..lab.host_faults import STALE_BREAKPOINT, HostFault
from ..lab.provider import HOST_STATES, Guest, fault
from ..scenarios.hardware import Hardware

NIC_ALIAS = "ua-admin"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


def domain_xml(
    name: str,
    hardware: Hardware,
    *,
    accelerator: str,
    folder: Path,
    disk: Path,
    bridge: str | None,
    mac: str,
    unlabelled: Sequence[str] = (),
    own_tap: bool = False,
) -> str:
    """`folder` holds the VM's overlay, seed and sockets; `disk` is the overlay's backing file.

    With no `bridge`, libvirt makes a tap and leaves it unplugged. With `own_tap`, the caller has made one.
    """
    return _TEMPLATES.get_template("domain.xml.j2").render(
        name=name,
        hardware=hardware,
        accelerator=accelerator,
        folder=folder,
        disk=disk,
        bridge=bridge,
        mac=mac,
        tap=tap(mac),
        nic_alias=NIC_ALIAS,
        unlabelled=unlabelled,
        own_tap=own_tap,
    )


def tap(mac: str) -> str:
    """Named here, since the workers' drivers would each count from vnet0."""
    return f"lab{mac.replace(':', '')[-8:]}"


DISTURBANCES = {"RESET", "SHUTDOWN", "POWERDOWN", "STOP", "SUSPEND", "GUEST_PANICKED", "WATCHDOG"}
REPLY_SECONDS = 120
_SHUTDOWN, _STOPPED = libvirt.VIR_DOMAIN_EVENT_SHUTDOWN, libvirt.VIR_DOMAIN_EVENT_STOPPED


@dataclass(frozen=True)
class Machine:
    guest: Guest
    folder: Path
    domain: Any
    monitor: QEMUMonitorProtocol
    lifecycle: dict[int, int] = field(default_factory=dict)  # libvirt's events so far, each with its detail

    @property
    def definition(self) -> Path:
        return self.guest.exhibits / f"{self.guest.node.hostname}.xml"

    def console(self) -> str:
        return _console(self.folder)

    def running(self) -> bool:
        try:
            return bool(self.domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING)
        except libvirt.libvirtError:
            return False  # a transient domain is gone once it stops

    def host_trouble(self) -> str | None:
        try:
            state = self._ask("query-status")["status"]
        except Failure as failure:
            if not wait.until(lambda: _STOPPED in self.lifecycle, timeout=REPLY_SECONDS, interval=0.1):
                return str(failure)
            if self.lifecycle.get(_SHUTDOWN) == libvirt.VIR_DOMAIN_EVENT_SHUTDOWN_GUEST:
                return None
            return "QEMU was killed or crashed; the guest had not asked to be switched off"
        if state in HOST_STATES:
            return f"QEMU paused it, in the state {state}"
        if console.stale_breakpoint(said := self.console()) and self._may_run_stale_code():
            return STALE_BREAKPOINT
        return None if said.strip() else "its firmware printed nothing, so none of the disk ran"

    def _may_run_stale_code(self) -> bool:
        """Until QEMU's commit deba78709a, one vCPU could translate code while another rewrote it."""
        version = self._ask("query-version")["qemu"]
        emulated = not self._ask("query-kvm")["enabled"]
        return emulated and self.guest.hardware.vcpus > 1 and (version["major"], version["minor"]) < (8, 1)

    def disturbances(self) -> list[str]:
        # The reply comes after every earlier event, so none is still on its way.
        self.qmp("query-status")
        events = [str(event["event"]) for event in self.monitor.get_events()]
        return [event for event in events if event in DISTURBANCES]

    def set_link(self, up: bool) -> None:
        self.qmp("set_link", name=NIC_ALIAS, up=up)

    def plug_seed(self) -> None:
        source = f"<source file={quoteattr(str(self.folder / 'seed.iso'))}/>"
        try:
            self.domain.attachDevice(
                f'<disk type="file" device="disk"><driver name="qemu" type="raw"/>{source}'
                '<target dev="sdb" bus="scsi"/><readonly/></disk>'
            )
        except libvirt.libvirtError as error:
            raise HostFault(f"libvirt did not plug the seed in: {error}") from None

    def ask_agent(self, command: str, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
        request = json.dumps({"execute": command, "arguments": dict(arguments or {})})
        try:
            return dict(json.loads(libvirt_qemu.qemuAgentCommand(self.domain, request, REPLY_SECONDS, 0)))
        except libvirt.libvirtError as error:
            return {"error": {"desc": str(error)}}

    def screenshot(self) -> None:
        self.qmp("screendump", filename=str(self.folder / "screen.png"), format="png")
        shutil.copyfile(self.folder / "screen.png", self.definition.with_suffix(".png"))

    def qmp(self, command: str, **arguments: object) -> None:
        self._ask(command, **arguments)

    def _ask(self, command: str, **arguments: object) -> Any:
        try:
            reply = self.monitor.cmd_obj({"execute": command, "arguments": arguments})
        except (QMPError, OSError) as error:
            reply = {"error": repr(error)}
        if "error" in reply:
            message = f"QEMU did not carry out {command}: {reply['error']}."
            raise fault(message, "See the guest's console log.", node=self.guest.node.hostname)
        return reply["return"]


def make_disks(folder: Path, disk: Path, guest: Guest) -> None:
    hardware = guest.hardware
    argv = ["qemu-img", "create", "-q", "-f", "qcow2", "-b", str(disk), "-F", hardware.disk_format]
    process.run([*argv, folder / "overlay.qcow2", f"{hardware.disk_gib}G"], stage=Stage.PROVIDER, timeout=60)
    if guest.seed:
        files.write(folder / "seed.iso", guest.seed.read_bytes(), mode=0o600)


@contextmanager
def paused(connection: Any, xml: str, folder: Path, guest: Guest, flags: int = 0) -> Iterator[Machine]:
    with ExitStack() as stack:
        log = guest.exhibits / f"{guest.node.hostname}.log"
        try:
            # Paused until the monitor listens, so that no event is missed.
            domain = connection.createXML(xml, libvirt.VIR_DOMAIN_START_PAUSED | flags)
        except libvirt.libvirtError as error:
            fix = "Run `omnia-release doctor`, and mend what libvirt names."
            raise fault(f"libvirt did not start the VM: {error}", fix, node=guest.node.hostname) from None
        stack.callback(lambda: files.write(log, _console(folder)))
        stack.callback(_destroy, domain)
        monitor = QEMUMonitorProtocol(str(folder / "qmp.sock"))
        monitor.connect()
        monitor.settimeout(REPLY_SECONDS)
        stack.callback(_close, monitor)
        machine = Machine(guest, folder, domain, monitor)
        listener = connection.domainEventRegisterAny(
            domain, libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE, _note, machine
        )
        stack.callback(_stop_listening, connection, listener)
        files.write(machine.definition, domain.XMLDesc())
        yield machine


def _note(_connection: Any, _domain: Any, event: int, detail: int, machine: Machine) -> None:
    machine.lifecycle.setdefault(event, detail)


def _stop_listening(connection: Any, listener: int) -> None:
    with suppress(libvirt.libvirtError):  # a daemon may have gone
        connection.domainEventDeregisterAny(listener)


def _console(folder: Path) -> str:
    return console.readable((folder / "console.log").read_bytes())


def _close(monitor: QEMUMonitorProtocol) -> None:
    with suppress(QMPError, EOFError, OSError):  # QEMU may have ended
        monitor.close()


def _destroy(domain: Any) -> None:
    with suppress(libvirt.libvirtError):  # it may have powered itself off
        domain.destroy()
