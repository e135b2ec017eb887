"""Qualify on Proxmox: the lab's own scenarios as far as they can run there, and a record of any outcome."""

from collections.abc import Sequence
from pathlib import Path

from ...core import events
from ...core.findings import Failure, Finding, Stage
from ...evidence.release import supplement, verify
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from ...evidence.statements.record import Record, Verdict
from .. import run
from ..checks import NEEDS_CONSOLE, NEEDS_LIBVIRT
from ..lab.provider import Unsupported
from ..recording import records
from ..runner import session
from ..scenarios import suites
from ..scenarios.scenario import Scenario
from . import vm_options
from .backend import NoServer

NAME = "proxmox"


def adapt(scenarios: Sequence[Scenario]) -> tuple[list[Scenario], list[str]]:
    """What can run through Proxmox's API, and the scenarios and checks that cannot."""
    kept, left_out = [], []
    for scenario in scenarios:
        guests = scenario.guests
        if "cpu_flags" in scenario.wrong:
            guests = [each.but(cpu_flags=()) for each in guests]  # as near as Proxmox's CPU types come
        impossible = any(
            each.dhcp or each.smbios or each.seed == "nocloud-late" or not vm_options.cpu_type(each)
            for each in guests
        )
        # Only the console shows that a silent guest is as far as it will get, and not merely slow.
        if impossible or scenario.look_alike or scenario.last_words:
            left_out.append(scenario.name)
            continue
        lost = [name for name in scenario.checks if name in NEEDS_CONSOLE | NEEDS_LIBVIRT]
        left_out += [f"{scenario.name}:{name}" for name in lost]
        checks = [name for name in scenario.checks if name not in lost]
        kept.append(scenario.model_copy(update={"guests": guests, "checks": checks}))
    return kept, left_out


def qualify(
    folder: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust,
    workdir: Path,
    options: session.Options,
    out: Path | None = None,
) -> Record:
    """The record goes into the candidate, or with `out` into a supplement. Any but `qualified` raises."""
    scenarios, left_out = adapt(suites.suite(suite))
    run.require_role(signer, trust)
    with run.alone_with(folder):
        release = run.verified(folder, trust)
        if not out and not release.candidate:
            message = f"{folder} is published, so it takes no record."
            fix = "Name a supplement's folder with --out."
            raise Failure(Finding(Stage.INPUT, message, fix, field="out"))
        home = supplement.prepare(out, release) if out else release.folder
        try:
            ran = session.run(release, trust, scenarios, workdir, options)
        except (NoServer, Unsupported) as stopped:
            record = _without_boot(release, suite, stopped)
            earlier = [] if out else [each for each in release.records if each.name == record.name]
            # A server that is down today takes nothing from what it showed before.
            if record.verdict != "not-run" or all(each.verdict == "not-run" for each in earlier):
                records.store(home, record, signer)
            raise Failure(*stopped.findings, data={"record": record.model_dump(mode="json")}) from None
        record = records.of_run(release, ran, suite)
        reason = "; ".join(filter(None, [record.reason, _note(left_out)]))
        record = record.model_copy(update={"reason": reason})
        records.store(home, record, signer, ran)
    if refusals := records.refusals([record]):
        found = records.findings(ran.outcomes, ran.plan.workdir) or refusals
        raise Failure(*found, data={"record": record.model_dump(mode="json")})
    return record


def trial(
    folder: Path, names: Sequence[str], *, trust: Trust, workdir: Path, options: session.Options
) -> session.Run:
    scenarios, left_out = adapt(suites.pick(names))
    if impossible := [name for name in names if name in left_out]:
        message = f"These scenarios cannot run on Proxmox: {', '.join(impossible)}."
        raise Failure(Finding(Stage.INPUT, message, "Run them on libvirt.", field="scenario"))
    if left_out:
        events.note(_note(left_out))
    return session.run(run.verified(folder, trust), trust, scenarios, workdir, options)


def _without_boot(release: verify.Verified, suite: str, stopped: Failure) -> Record:
    verdict: Verdict = "unsupported" if isinstance(stopped, Unsupported) else "not-run"
    fields = [f"{each.field}: " if verdict == "unsupported" else "" for each in stopped.findings]
    reason = " ".join(field + each.message for field, each in zip(fields, stopped.findings, strict=True))
    return records.without_boot(release, NAME, suite, verdict, reason)


def _note(left_out: Sequence[str]) -> str:
    return f"left out, as Proxmox's API cannot show them: {', '.join(left_out)}" if left_out else ""
