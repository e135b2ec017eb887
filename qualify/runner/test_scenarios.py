"""The plan's scenarios as pytest tests, one for each check. `omnia-release qualify` runs them in a lab."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

# pytest loads this file by its path, so it has no package for relative imports.
from omnia_guest.core import documents, events
from omnia_guest.core.findings import Failure, Stage
from omnia_guest.core.secrets import redact, redact_all
from omnia_guest.qualify.lab import host_faults, provider
from omnia_guest.qualify.lab.plan import VARIABLE, Plan
from omnia_guest.qualify.runner import journal
from omnia_guest.qualify.runner.worker import Worker
from omnia_guest.qualify.scenarios.scenario import Scenario


def _plan() -> Plan:
    return documents.load_json(Path(os.environ[VARIABLE]), Plan, stage=Stage.INTERNAL)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = [
        pytest.param(each, position, id=f"{each.name}:{check}", marks=pytest.mark.xdist_group(each.name))
        for each in _plan().scenarios
        for position, check in enumerate(each.checks)
    ]
    metafunc.parametrize(("scenario", "position"), cases)


@pytest.fixture(scope="session")
def worker() -> Iterator[Worker]:
    plan = _plan()
    os.umask(0o022)  # QEMU's user must be able to enter the lab's folders
    with events.listening(journal.writer(plan.journal)), ExitStack() as stack:
        try:
            opened = stack.enter_context(provider.backend(plan.provider).connect(plan))
        except Failure as error:
            if fault := host_faults.behind(error, {}, [], at_start=False):
                host_faults.report(fault, plan.workdir)
            raise
        running = Worker(plan, opened)
        yield running
        running.close()


def test_check(
    record_property: Callable[[str, object], None], scenario: Scenario, position: int, worker: Worker
) -> None:
    if earlier := worker.failed.get(scenario.name):
        pytest.skip(f"not run, as {earlier} failed")
    try:
        record_property("detail", redact(worker.check(scenario, position)))
    except host_faults.HostFault as fault:
        with suppress(OSError):  # on a full disk, the skipped check is all that the runner learns
            host_faults.report(fault, worker.plan.workdir)
        pytest.skip(redact(str(fault)))
    except (AssertionError, Failure) as error:
        raise pytest.fail.Exception(redact(str(error)), pytrace=False) from None
    finally:
        record_property("seconds", round(worker.seconds, 1))
        if worker.bench and worker.bench.reported:
            record_property("reported", json.dumps(redact_all(worker.bench.reported)))
            worker.bench.reported.clear()
        if worker.bench and worker.bench.cis:
            record_property("cis", worker.bench.cis.model_dump_json())
            worker.bench.cis = None
