"""The libvirt provider: what is done once for a lab, and what each worker does for its scenarios."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import libvirt

from ...core import events, process
from ...core.findings import Stage
from ...evidence.verify import Verified
from .. import accelerator
from ..labs import Lab
from ..plan import Plan
from ..provider import Guest, Segment, Setup, fault
from ..scenario import Scenario
from . import domain, embedded, machine, network


def prepare(lab: Lab, release: Verified, scenarios: Sequence[Scenario], settings: Mapping[str, str]) -> Setup:
    found = accelerator.detect()
    events.note(f"Accelerator: {found.name} ({found.reason})")
    if any(guest.disk_format == "raw" for scenario in scenarios for guest in scenario.guests):
        _unpack(release.raw, lab.folder / "disk.raw")
    options = embedded.enclosure(lab, found.name)
    options += ["--ro-bind", release.qcow2, embedded.INSIDE / "disk.qcow2"]
    return Setup(found.name, embedded.INSIDE, options)


def clean(remembered: Mapping[str, str]) -> None:
    """An embedded lab ends with its namespaces."""


@contextmanager
def connect(plan: Plan) -> Iterator["Provider"]:
    _run_event_loop()
    try:
        connection = libvirt.open(embedded.uri(plan, plan.disk))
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

    def segment(self, scenario: Scenario) -> AbstractContextManager[Segment]:
        return network.bridged(self.plan.scenarios.index(scenario), scenario)

    @contextmanager
    def machine(self, guest: Guest, segment: Segment) -> Iterator[machine.Machine]:
        folder = self.plan.folder / "vms" / guest.scenario / guest.node.hostname
        folder.mkdir(parents=True)
        try:
            folder.chmod(0o1777)  # QEMU's user makes its monitor's socket here
            disk = self.plan.folder / f"disk.{guest.hardware.disk_format}"
            machine.make_disks(folder, disk, guest)
            xml = domain.xml(
                f"{segment.name}-{guest.node.hostname}",
                guest.hardware,
                accelerator=self.plan.accelerator,
                folder=folder,
                disk=disk,
                bridge=segment.name,
                mac=str(guest.node.mac),
            )
            with machine.started(self.connection, xml, folder, guest) as running:
                yield running
        finally:
            shutil.rmtree(folder)


def _unpack(packed: Path, raw: Path) -> None:
    with events.step("Unpack the raw disk"):
        argv = ["zstd", "--decompress", "--quiet", "--sparse", "-o", os.fspath(raw), os.fspath(packed)]
        process.run(argv, stage=Stage.ARTIFACT, timeout=900)
        raw.chmod(0o644)


@cache
def _run_event_loop() -> None:
    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # errors are raised, so they need no printing
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt", daemon=True).start()
