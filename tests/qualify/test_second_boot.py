"""What follows QEMU's race. It cannot be brought about at will, so scripted machines stand in for QEMU."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from omnia_guest.qualify.checks import CHECKS
from omnia_guest.qualify.lab import host_faults, scenario_state
from omnia_guest.qualify.runner.worker import Worker

from tests.qualify.real import QUICK

RACE = "Oops: int3\nKernel panic - not syncing"
EMERGENCY = "You are in emergency mode"
SILENT = "Starting systemd"
LOGIN = "login:"
REMARK = f"(at the second try; the first ended with kcp1: {host_faults.STALE_BREAKPOINT})"


def seat(name, shown):
    trouble = host_faults.STALE_BREAKPOINT if shown == RACE else None
    machine = SimpleNamespace(
        running=lambda: True, console=lambda: shown, host_trouble=lambda: trouble, screenshot=lambda: None
    )
    return SimpleNamespace(name=name, machine=machine)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `boot`. Each argument is one boot: what each guest's console shows."""

    def boot(bench):
        for each in bench.seats:
            assert each.machine.console() == LOGIN, f"{each.name} did not boot"
        return "booted"

    def run(*boots):
        left = list(boots)

        @contextmanager
        def set_up(plan, scenario, provider):
            seats = [seat(f"kcp{n}", shown) for n, shown in enumerate(left.pop(0), 1)]
            try:
                yield SimpleNamespace(seats=seats, scenario=scenario)
            finally:
                for each in seats:
                    (tmp_path / f"{each.name}.log").write_text(each.machine.console())

        monkeypatch.setattr(scenario_state, "set_up", set_up)
        folders = dict.fromkeys(("folder", "workdir", "suite"), tmp_path)
        plan = SimpleNamespace(
            **folders, scenarios=[QUICK], settings={}, keep="never", exhibits=lambda _: tmp_path
        )
        worker = Worker(plan, SimpleNamespace(versions=dict))
        try:
            return worker.check(QUICK, 0)
        finally:
            worker.close()

    monkeypatch.setitem(CHECKS, "boot", boot)
    return run


def test_a_pass_tells_of_the_first_boot_and_keeps_its_console(check, tmp_path):
    assert check([RACE], [LOGIN]) == f"booted {REMARK}"
    logs = {path.name: path.read_text() for path in tmp_path.glob("*.log")}
    assert logs == {"kcp1.first.log": RACE, "kcp1.log": LOGIN}


def test_a_failure_tells_of_the_first_boot_too(check):
    with pytest.raises(AssertionError, match="kcp1 did not boot") as failed:
        check([RACE], [EMERGENCY])
    assert str(failed.value).endswith(REMARK)


@pytest.mark.parametrize("first", [[EMERGENCY, RACE], [RACE, EMERGENCY], [SILENT, RACE]])
def test_one_guests_race_does_not_excuse_anothers_failure(check, first):
    with pytest.raises(AssertionError, match="kcp1 did not boot"):
        check(first, [LOGIN, LOGIN])


def test_a_guest_that_is_still_booting_does_not_forbid_the_second_boot(check):
    assert check([RACE, SILENT], [LOGIN, LOGIN]) == f"booted {REMARK}"


def test_a_failure_that_names_no_guest_is_the_races():
    machines = {each.name: each.machine for each in (seat("kcp1", LOGIN), seat("kcp2", RACE))}
    fault = host_faults.behind(AssertionError("`ssh` did not finish"), machines, [], at_start=False)
    assert isinstance(fault, host_faults.EmulatorRace)
