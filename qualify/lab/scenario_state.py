"""A scenario while it runs: its guests, and what its checks have learnt so far."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...core import process
from ...core.findings import Stage
from ...evidence.statements.record import Benchmark
from ...inventory.site import Site
from ...profiles.catalog import FIRST_GROUP
from ..scenarios.scenario import Scenario
from . import site as sites
from .plan import Plan
from .product import Product, Reply
from .provider import Guest, Machine, Provider


@dataclass
class Seat:
    guest: Guest
    machine: Machine
    seen: dict[str, str] = field(default_factory=dict)  # what the guest said of itself once it had booted

    @property
    def name(self) -> str:
        return self.guest.node.hostname


@dataclass
class Bench:
    plan: Plan
    scenario: Scenario
    site: Site
    seats: list[Seat]
    product: Product
    reply: Reply | None = None  # the product's latest about the site
    reported: list[dict[str, Any]] = field(default_factory=list)  # its own checks, for the record
    cut_off: Seat | None = None  # the guest whose link a drill has cut
    cis: Benchmark | None = None  # also for the record
    asked_group: str = FIRST_GROUP  # of that reply

    def ask(self, command: str, seconds: float, *more: str, group: str = FIRST_GROUP) -> Reply:
        flag = () if group == FIRST_GROUP else ("--group", group)
        self.reply, self.asked_group = self.product.on_site(command, seconds, *more, *flag), group
        return self.reply

    @property
    def of_group(self) -> list[Seat]:
        """Those of the group that the scenario qualifies."""
        return self.seats[self.scenario.control_plane :]

    @property
    def asked(self) -> list[Seat]:
        """Those that the latest reply is about."""
        seats = zip(self.seats, self.scenario.groups, strict=True)
        return [seat for seat, group in seats if group == self.asked_group]

    def shell(self, seat: Seat, script: str, seconds: float = 60) -> str:
        """Run a script in the guest, as root."""
        argv = [*sites.ssh_command(self.site, seat.guest.node.address), "sudo sh -es"]
        timeout = self.plan.patience(seconds)
        fix = "See the guest's console log."
        return process.run(argv, stage=Stage.REACHABILITY, timeout=timeout, input=script, fix=fix).stdout


@contextmanager
def set_up(plan: Plan, scenario: Scenario, provider: Provider) -> Iterator[Bench]:
    home = plan.folder / "sites" / scenario.name
    with ExitStack() as stack:
        segment = stack.enter_context(provider.segment(scenario))
        site = sites.write(home, plan, scenario, segment)
        stack.callback(shutil.rmtree, home)
        guests = sites.guests(site, plan, scenario)
        seats = [Seat(guest, stack.enter_context(provider.machine(guest, segment))) for guest in guests]
        yield Bench(
            plan, scenario, site, seats, Product(plan, home, plan.workdir / "product" / scenario.name)
        )


def expect(condition: object, otherwise: str) -> None:
    """`assert`, which `python -O` would turn into a pass."""
    if not condition:
        raise AssertionError(otherwise)
