"""Qualify a candidate: run a suite on its very disk, and sign records of what ran."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ..core import events, files, paths
from ..core.findings import Failure, Finding, Stage
from ..evidence.release import verify
from ..evidence.signing.keys import Signer
from ..evidence.signing.trust import Trust
from ..evidence.statements.record import Record
from .recording import records
from .runner import session
from .runner.session import Options as Options
from .scenarios import suites


def qualify(
    candidate: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust,
    workdir: Path,
    options: Options | None = None,
) -> Record:
    """Records are written whatever their verdicts; a failed one then raises `Failure`."""
    scenarios = suites.suite(suite)
    require_role(signer, trust)
    with alone_with(candidate):
        with events.step("Verify the candidate"):
            release = verify.verify_unpublished(candidate, trust)
        run = session.run(release, trust, scenarios, workdir, options or Options())
        record = records.of_run(release, run, suite)
        made = [record, *records.of_look_alikes(release, run, suite)]
        for each in made:
            records.store(release.folder, each, signer, run)
        if not any(each.platform == "proxmox" for each in [record, *release.records]):
            absent = records.without_boot(
                release, "proxmox", suite, "not-run", "No Proxmox server was given."
            )
            records.store(release.folder, absent, signer)
    if refusals := records.refusals(made):
        found = records.findings(run.outcomes, run.plan.workdir) or refusals
        raise Failure(*found, data={"record": record.model_dump(mode="json")})
    return record


def trial(
    candidate: Path, names: Sequence[str], *, trust: Trust, workdir: Path, options: Options
) -> session.Run:
    """Run chosen scenarios. Part of a suite qualifies nothing, so no record is written."""
    scenarios = suites.pick(names)
    return session.run(verified(candidate, trust), trust, scenarios, workdir, options)


def verified(candidate: Path, trust: Trust) -> verify.Verified:
    with events.step("Verify the candidate"):
        return verify.verify_candidate(candidate, trust)


def require_role(signer: Signer, trust: Trust) -> None:
    if signer.public.hint not in {key.hint for key in trust.keys("qualify")}:
        message = "The signing key is not trusted for the role qualify, so nobody could verify its records."
        fix = "Sign with another key, or give this one that role in the trust file."
        raise Failure(Finding(Stage.INPUT, message, fix, field="key"))


def alone_with(candidate: Path) -> AbstractContextManager[None]:
    """The lock lies outside the candidate, where it would be an unsigned file."""
    name = hashlib.sha256(bytes(paths.real(candidate))).hexdigest()[:16]
    return files.lock(paths.state_dir() / "locks" / f"candidate-{name}", stage=Stage.ARTIFACT, timeout=0)
