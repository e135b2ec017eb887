"""One worker's part: set a scenario up for its first check, and take it down after its last or a failure."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from ...core import events, files
from ...core.findings import Failure
from ..checks import CHECKS, own
from ..lab import host_faults, provider, scenario_state
from ..lab.plan import Plan
from ..scenarios.scenario import Scenario
from . import again

KEPT_SECONDS = 24 * 3600


class Worker:
    def __init__(self, plan: Plan, provider: provider.Provider) -> None:
        self.plan, self.provider = plan, provider
        self.bench: scenario_state.Bench | None = None
        self.failed: dict[str, str] = {}  # by scenario, the check that stopped it
        self.seconds = 0.0  # of the last check alone, without its scenario's set-up
        self._open = ExitStack()

    def check(self, scenario: Scenario, position: int) -> str:
        """Raises `HostFault` if what stopped the check says nothing of the disk."""
        try:
            return self._check(scenario, position)
        except host_faults.EmulatorRace as race:
            if position:  # the earlier checks were of those guests
                raise
            first = race.seen
        events.note(f"{scenario.name} starts again. {first}.")
        for log in list(self.plan.exhibits(scenario.name).glob("*.log")):
            log.rename(log.with_suffix(".first.log"))
        remark = f"(at the second try; the first ended with {first})"
        try:
            return f"{self._check(scenario, position)} {remark}"
        except host_faults.HostFault:
            raise
        except (AssertionError, Failure) as error:
            raise AssertionError(f"{error} {remark}") from error

    def _check(self, scenario: Scenario, position: int) -> str:
        name = scenario.checks[position]
        # Leaving this block takes the scenario down, unless more checks are to come.
        with self._open as stack:
            self.failed[scenario.name] = name
            if position == 0:
                self.bench = None
                try:
                    self.bench = self._set_up(scenario, stack)
                except Exception as error:
                    self._blame_host(error, at_start=True)
                    raise host_faults.HostFault(
                        f"the guests were not set up: {error}", at_start=True
                    ) from error
            assert self.bench
            started = time.monotonic()
            try:
                # Workers' lines mix, so each says whose it is.
                with events.step(f"{scenario.name}: {name}" if self.plan.scenarios[1:] else name):
                    detail = _run(
                        self.bench, again.Order(check=name, own=scenario.own.get(name)), self.plan.suite
                    )
            except Exception as error:
                self._blame_host(error, at_start=position == 0)
                self._look_back(self.bench, error)
                raise
            finally:
                self.seconds = time.monotonic() - started
            del self.failed[scenario.name]
            if position + 1 < len(scenario.checks):
                self._open = stack.pop_all()
            elif self.plan.keep == "passed":
                self._keep(self.bench)
        return detail

    def close(self) -> None:
        self._open.close()

    def _set_up(self, scenario: Scenario, stack: ExitStack) -> scenario_state.Bench:
        stack.enter_context(events.step(f"Scenario {scenario.name}"))
        ready = stack.enter_context(scenario_state.set_up(self.plan, scenario, self.provider))
        files.write_json(self.plan.workdir / "versions.json", self.provider.versions())
        return ready

    def _blame_host(self, error: Exception, *, at_start: bool) -> None:
        machines = {seat.name: seat.machine for seat in self.bench.seats} if self.bench else {}
        shared = self.plan.settings.get("shared")
        folders = [self.plan.folder, self.plan.workdir, *([Path(shared)] if shared else [])]
        if fault := host_faults.behind(error, machines, folders, at_start=at_start):
            raise fault from error

    def _look_back(self, failed: scenario_state.Bench, error: Exception) -> None:
        for seat in failed.seats:
            with suppress(Failure):  # the VM may be gone, and the first error matters more
                seat.machine.screenshot()
        events.note(f"{failed.scenario.name}: {error}")  # the suite may run for another hour
        if self.plan.keep == "failed":
            self._keep(failed)

    def _keep(self, kept: scenario_state.Bench) -> None:
        name = self.plan.name
        message = f"The guests stay up: `omnia-release lab ssh {name}`, then `omnia-release lab down {name}`."
        (orders := self.plan.folder / "orders" / kept.scenario.name).mkdir(parents=True)
        events.note(message, kept=kept.scenario.name)
        again.serve(orders, partial(_run, kept), KEPT_SECONDS)


def _run(bench: scenario_state.Bench, order: again.Order, suite: Path) -> str:
    return own.run(bench, order.check, order.own, suite) if order.own else CHECKS[order.check](bench)
