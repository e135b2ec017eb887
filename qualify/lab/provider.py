"""What the lab needs from a hypervisor. Each provider is a module that meets `Backend`."""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Protocol, cast

from ...core.findings import Failure, Finding, Stage
from ...evidence.release.verify import Verified
from ...inventory.site import Network, Node
from ..scenarios.hardware import Hardware
from ..scenarios.scenario import Scenario
from .accelerator import Name
from .host_faults import Watched
from .labs import Lab
from .plan import Plan

PROVIDERS = ("libvirt", "proxmox")
# QEMU pauses a guest in these when its disk cannot be written, or when KVM cannot go on.
HOST_STATES = ("io-error", "internal-error")


class Unsupported(Failure):
    """The platform cannot meet the profile. The findings name the fields."""


@dataclass(frozen=True)
class Setup:
    """How the workers must be started."""

    accelerator: Name
    folder: Path  # where they see the lab's folder
    enclosure: Sequence[str | Path] = ()  # further options for bubblewrap
    settings: Mapping[str, str] = field(default_factory=dict)  # becomes `Plan.settings`
    secrets: Mapping[str, str] = field(default_factory=dict)  # environment variables; the product gets none
    local: bool = True  # whether guests use this host's cores and memory
    launcher: Sequence[str | Path] = ()  # a command that starts bubblewrap
    hidden: Sequence[Path] = ()  # becomes `Plan.hidden`


@dataclass(frozen=True)
class Segment:
    """The network of one scenario, which the workers can reach."""

    name: str
    nodes: list[Node]  # one a guest, each with its MAC
    vip: IPv4Address
    network: Network


@dataclass(frozen=True)
class Guest:
    scenario: str
    node: Node
    hardware: Hardware
    seed: Path | None
    exhibits: Path  # the folder for its definition, console log and screenshot


class Machine(Watched, Protocol):
    @property
    def definition(self) -> Path:
        """As the hypervisor reports it, in a form that `omnia-guest check-vm` reads."""

    def console(self) -> str | None:
        """All that the serial console has shown, or None if the provider cannot read it."""

    def disturbances(self) -> list[str]:
        """Each reset, shutdown or pause since the last call."""

    def set_link(self, up: bool) -> None: ...

    def plug_seed(self) -> None:
        """Give the running guest the seed that it was started without."""

    def ask_agent(self, command: str, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The guest agent's reply, with the key `return` or `error`."""

    def screenshot(self) -> None:
        """Add a picture of the screen to the exhibits, if the provider can."""


class Provider(Protocol):
    def versions(self) -> dict[str, str]: ...

    def segment(self, scenario: Scenario) -> AbstractContextManager[Segment]: ...

    def machine(self, guest: Guest, segment: Segment) -> AbstractContextManager[Machine]:
        """A new VM from the release's disk, with fresh NVRAM, powered on. Leaving the block removes it."""


class Backend(Protocol):
    def prepare(
        self, lab: Lab, release: Verified, scenarios: Sequence[Scenario], settings: Mapping[str, str]
    ) -> Setup:
        """Once, before the workers start. May raise `Unsupported`.

        Before making anything that would outlive the lab's processes and folder, call `lab.remember`.
        """

    def connect(self, plan: Plan) -> AbstractContextManager[Provider]:
        """In each worker."""

    def clean(self, remembered: Mapping[str, str]) -> None:
        """Remove what `lab.remember` noted. It may run long after a kill. If unsure, raise `Failure`."""


def backend(name: str) -> Backend:
    if name not in PROVIDERS:
        fix = f"Name one of: {', '.join(PROVIDERS)}."
        raise Failure(Finding(Stage.INPUT, f"There is no provider {name!r}.", fix, field="provider"))
    return cast(Backend, importlib.import_module(f"omnia_guest.qualify.{name}.backend"))


def fault(message: str, fix: str, **more: Any) -> Failure:
    return Failure(Finding(Stage.PROVIDER, message, fix, **more))
