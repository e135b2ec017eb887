"""Run scenarios in a new lab, and take the lab down again whatever happens."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ...core import documents, events, files, process, wait
from ...core.findings import Stage
from ...evidence.release.verify import Verified
from ...evidence.signing.trust import Trust
from ..lab import capacity, console, enclosure, host_faults, labs, provider
from ..lab.host_faults import HostFault
from ..lab.plan import VARIABLE, Plan
from ..scenarios.scenario import Scenario
from . import journal, results
from .worker import KEPT_SECONDS

_TESTS = Path(str(resources.files("omnia_guest.qualify.runner")))
# Each wait in a check has a deadline; this one is for a worker that hangs outside them.
SECONDS_A_GUEST = 1200


@dataclass(frozen=True)
class Options:
    provider: str = "libvirt"
    settings: Mapping[str, str] = field(default_factory=dict)  # the provider's
    name: str | None = None  # the lab's
    keep: Literal["never", "failed", "passed"] = "never"
    workers: int | None = None  # as many as the host allows
    resize: bool = True  # whether guests may get fewer vCPUs than they declare
    files: Mapping[str, bytes] = field(default_factory=dict)  # of a user's own suite


@dataclass(frozen=True)
class Run:
    plan: Plan
    outcomes: list[results.Outcome]
    versions: dict[str, str]
    started: datetime
    seconds: float


def run(
    release: Verified, trust: Trust, scenarios: Sequence[Scenario], workdir: Path, options: Options
) -> Run:
    """Raises `HostFault`, and so leads to no record, unless every scenario came to a verdict."""
    try:
        return _attempt(release, trust, scenarios, _fresh(workdir), options)
    except _KvmFailed as failed:
        events.note(f"A guest did not start under KVM, so the lab goes on in emulation: {failed}")
        emulated = replace(options, settings={**options.settings, "accelerator": "tcg"})
        return run(release, trust, scenarios, workdir, emulated)
    except OSError as error:
        raise host_faults.behind(error, {}, [], at_start=False) or error from None


class _KvmFailed(Exception):
    pass


def _attempt(
    release: Verified, trust: Trust, scenarios: Sequence[Scenario], workdir: Path, options: Options
) -> Run:
    backend = provider.backend(options.provider)
    started, clock = datetime.now(UTC), time.monotonic()
    with labs.claim(options.name, options.provider, clean) as lab:
        setup = backend.prepare(lab, release, scenarios, options.settings)
        host = capacity.of_host(lab.folder)
        fitted = capacity.fit(scenarios, setup, host, options.workers, resize=options.resize)
        plan = Plan(
            name=lab.name,
            folder=setup.folder,
            workdir=workdir,
            candidate=release.folder,
            disk=release.qcow2,
            provider=options.provider,
            settings=dict(setup.settings),
            hidden=list(setup.hidden),
            accelerator=setup.accelerator,
            scenarios=fitted.scenarios,
            adjustments=fitted.adjustments,
            workers=fitted.workers,
            keep=options.keep,
        )
        files.write_json(lab.folder / "plan.json", plan.model_dump(mode="json"))
        write_trust(lab.folder / plan.trust.relative_to(plan.folder), trust)
        for name, data in options.files.items():
            files.write(lab.folder / plan.suite.name / name, data)
        _run_workers(lab, plan, setup)
        outcomes = results.read(plan.junit, plan.scenarios)
        if fault := host_faults.reported(workdir) or _unfinished(lab, plan, outcomes):
            free_choice = setup.local and options.settings.get("accelerator", "auto") == "auto"
            raise (
                _KvmFailed(fault.seen)
                if fault.at_start and free_choice and plan.accelerator == "kvm"
                else fault
            )
    versions = workdir / "versions.json"
    return Run(
        plan,
        outcomes,
        json.loads(versions.read_text()) if versions.exists() else {},
        started,
        time.monotonic() - clock,
    )


def _unfinished(lab: labs.Lab, plan: Plan, outcomes: Sequence[results.Outcome]) -> HostFault | None:
    if not (names := [each.scenario.name for each in outcomes if each.unfinished]):
        return None
    said = process.tail(plan.workdir / "pytest.log")
    ended = HostFault(f"the lab ended before {', '.join(names)} came to a verdict. Its last words:\n{said}")
    return host_faults.full_disk([lab.folder, plan.workdir]) or ended


def clean(name: str, remembered: Mapping[str, str]) -> None:
    provider.backend(name).clean(remembered)


def _fresh(workdir: Path) -> Path:
    """A new folder, so that an earlier run's report can never stand in for this one's."""
    workdir.mkdir(parents=True, exist_ok=True)
    for number in range(1, sys.maxsize):
        folder = workdir.resolve() / ("lab" if number == 1 else f"lab-{number}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


def write_trust(path: Path, trust: Trust) -> None:
    roles: dict[str, list[str]] = {}
    for role, keys in trust.roles.items():
        for number, key in enumerate(keys):
            roles.setdefault(role, []).append(f"{role}-{number}.pub")
            pem = key.key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
            files.write(path.with_name(roles[role][-1]), pem)
    files.write(path, documents.dump_yaml({"format": 1, "roles": roles}))


def _run_workers(lab: labs.Lab, plan: Plan, setup: provider.Setup) -> None:
    pytest = [
        sys.executable,
        "-P",
        "-m",
        "pytest",
        "-c",
        str(_TESTS / "pytest.ini"),
        f"--junitxml={plan.junit}",
    ]
    if plan.workers > 1:
        pytest += [
            f"-n{plan.workers}",
            "--dist=loadgroup",
            "--no-loadscope-reorder",
            "--max-worker-restart=0",
        ]
    env = {VARIABLE: str(plan.folder / "plan.json"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **setup.secrets}
    own = [SECONDS_A_GUEST + sum(check.seconds for check in each.own.values()) for each in plan.scenarios]
    limit = plan.patience(
        sum(seconds * len(each.guests) for seconds, each in zip(own, plan.scenarios, strict=True))
    )
    log, relay = plan.workdir / "pytest.log", journal.Relay(plan.journal)
    wall = enclosure.around_lab(setup.enclosure, candidate=plan.candidate, workdir=plan.workdir)
    with lab.namespaces.open("wb") as info:
        argv = [
            *setup.launcher,
            *wall,
            "--info-fd",
            str(info.fileno()),
            *pytest,
            _TESTS / "test_scenarios.py",
        ]
        try:
            with process.spawn(
                argv, stage=Stage.PROVIDER, env=env, log=log, pass_fds=[info.fileno()]
            ) as child:

                def ended() -> bool:
                    relay.catch_up()
                    return child.poll() is not None or bool(host_faults.reported(plan.workdir))

                wait.until(ended, timeout=limit + KEPT_SECONDS * (plan.keep != "never"), interval=0.25)
        finally:
            wait.until(lambda: not lab.first_process(), timeout=60, interval=0.05)
            relay.close()
            _rescue_consoles(lab, plan)


def _rescue_consoles(lab: labs.Lab, plan: Plan) -> None:
    """Those of guests that were still running when the lab was stopped."""
    for log in lab.folder.glob("vms/*/*/console.log"):
        scenario, hostname = log.parent.parts[-2:]
        files.write(plan.exhibits(scenario) / f"{hostname}.log", console.readable(log.read_bytes()))
