"""The libvirt provider: what is done once for a lab, and what each worker does for its scenarios."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import libvirt

from ...core import events, process
from ...core.findings import Stage
from ...evidence.release.verify import Verified
from ..lab import accelerator, enclosure
from ..lab.labs import Lab
from ..lab.plan import Plan
from ..lab.provider import Guest, Segment, Setup, fault
from ..scenarios.scenario import Scenario
from . import daemon, embedded, machine, network


def prepare(lab: Lab, release: Verified, scenarios: Sequence[Scenario], settings: Mapping[str, str]) -> Setup:
    """`settings` may hold `connect`, the URI of an existing libvirt, and `accelerator`."""
    uri = settings.get("connect")
    enclosure.require_network()
    if uri:
        enclosure.require_root()
    sockets = daemon.sockets(uri) if uri else None
    flags = {flag for scenario in scenarios for guest in scenario.guests for flag in guest.cpu_flags}
    found = accelerator.choose(settings.get("accelerator", "auto"), flags)
    events.note(f"Accelerator: {found.name} ({found.reason})")
    options = embedded.enclosure(lab, found.name)
    disks = daemon.share(lab) if uri else lab.folder
    if any(guest.disk_format == "raw" for scenario in scenarios for guest in scenario.guests):
        _unpack(release.raw, disks / "disk.raw")
    if not (uri and sockets):
        options += ["--ro-bind", release.qcow2, embedded.INSIDE / "disk.qcow2"]
        return Setup(found.name, embedded.INSIDE, options)
    shutil.copyfile(release.qcow2, disks / "disk.qcow2")
    (disks / "disk.qcow2").chmod(0o444)
    return Setup(
        found.name,
        embedded.INSIDE,
        [*options, "--bind", sockets, sockets],
        {"connect": uri, "shared": str(disks)},
        launcher=daemon.launcher(lab),
        hidden=[disks, sockets],
    )


def clean(remembered: Mapping[str, str]) -> None:
    """VMs and networks end with the lab's processes. Only a folder shared with a daemon outlives them."""
    daemon.unshare(remembered)


@contextmanager
def connect(plan: Plan) -> Iterator["Provider"]:
    _run_event_loop()
    try:
        connection = libvirt.open(plan.settings.get("connect") or embedded.uri(plan, plan.disk))
    except libvirt.libvirtError as error:
        raise fault(f"Cannot open libvirt: {error}", "Run `omnia-release doctor`.") from None
    yield Provider(plan, connection)


@dataclass(frozen=True)
class Provider:
    plan: Plan
    connection: Any

    def versions(self) -> dict[str, str]:
        numbers = {"libvirt": self.connection.getLibVersion(), "qemu": self.connection.getVersion()}
        return {name: f"{n // 1_000_000}.{n // 1000 % 1000}.{n % 1000}" for name, n in numbers.items()}

    @contextmanager
    def segment(self, scenario: Scenario) -> Iterator[Segment]:
        with network.bridged(self.plan.scenarios.index(scenario), scenario) as segment:
            log = self.plan.exhibits(scenario.name) / "dhcp.txt"
            with network.dhcp_served(segment, log) if segment.network.dhcp else nullcontext():
                yield segment

    @contextmanager
    def machine(self, guest: Guest, segment: Segment) -> Iterator[machine.Machine]:
        plan, existing = self.plan, "connect" in self.plan.settings
        root = Path(plan.settings.get("shared", plan.folder))
        folder = root / "vms" / guest.scenario / guest.node.hostname
        folder.mkdir(parents=True)
        try:
            folder.chmod(0o1777)  # QEMU's user makes its monitor's socket here
            disk = root / f"disk.{guest.hardware.disk_format}"
            machine.make_disks(folder, disk, guest)
            mac, own_tap = str(guest.node.mac), os.geteuid() != 0
            xml = machine.domain_xml(
                f"omnia-{plan.name}-{guest.scenario}-{guest.node.hostname}",
                guest.hardware,
                accelerator=plan.accelerator,
                folder=folder,
                disk=disk,
                bridge=None if existing else segment.name,
                mac=mac,
                unlabelled=daemon.mandatory_models(self.connection) if existing else [],
                own_tap=own_tap,
            )
            flags = libvirt.VIR_DOMAIN_START_AUTODESTROY if existing else 0
            with (
                network.tapped(machine.tap(mac), segment.name) if own_tap else nullcontext(),
                machine.paused(self.connection, xml, folder, guest, flags) as running,
            ):
                if existing:
                    daemon.plug(running.domain.XMLDesc(), plan.folder, machine.tap(mac), segment.name)
                running.domain.resume()
                yield running
        finally:
            shutil.rmtree(folder)


def _unpack(packed: Path, raw: Path) -> None:
    with events.step("Unpack the raw disk"):
        argv = ["zstd", "--decompress", "--quiet", "--sparse", "-o", os.fspath(raw), os.fspath(packed)]
        process.run(argv, stage=Stage.PROVIDER, timeout=900)
        raw.chmod(0o644)


@cache
def _run_event_loop() -> None:
    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # errors are raised, so they need no printing
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt", daemon=True).start()
