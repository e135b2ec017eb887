"""Qualify a candidate: run a suite on its very disk, and sign records of what ran."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from ..core import events, files, paths
from ..core.findings import Failure, Finding, Stage
from ..evidence import layout
from ..evidence.release import supplement, verify
from ..evidence.signing.keys import Signer
from ..evidence.signing.trust import Trust
from ..evidence.statements.record import Record
from ..profiles.catalog import FIRST_GROUP
from .recording import parts, records, repeats
from .runner import session
from .runner.session import Options as Options
from .scenarios import custom, suites


def qualify(
    candidate: Path,
    *,
    suite: str,
    signer: Signer,
    trust: Trust,
    workdir: Path,
    options: Options | None = None,
    repeat: int = 1,
    shard: str | None = None,
    out: Path | None = None,
    group: str = FIRST_GROUP,
) -> Record:
    """Records are written whatever their verdicts; a failed one then raises `Failure`.

    `suite` is a name or a file. With `out`, which a `shard` needs, the records go into a supplement.
    """
    chosen, part = custom.choose(suite, group), None
    if shard is not None:
        scenarios, part = parts.shard(chosen.scenarios, shard)
        chosen = replace(chosen, scenarios=scenarios)
        if not out:
            message = "A shard is no record of the candidate until it is merged."
            raise Failure(Finding(Stage.INPUT, message, "Name a folder for it with --out.", field="out"))
    require_role(signer, trust)
    with _receiving(candidate, trust, out) as (release, home):
        if group not in release.groups:
            fix = "Build a candidate with this version of omnia-guest."
            raise Failure(
                Finding(Stage.ARTIFACT, f"{candidate} has no group file for {group}.", fix, field="group")
            )
        runs = repeats.Runs(release, chosen, part)
        try:
            runs.run(repeat, trust, workdir, options or Options())
        except BaseException:
            if runs.findings:  # to break off must not be a way to lose a failure
                repeats.store(release, home, runs.whole, signer)
            raise
        return _signed(release, home, runs.whole, signer, runs.findings)


def merge(
    candidate: Path, shards: Sequence[Path], *, signer: Signer, trust: Trust, out: Path | None = None
) -> Record:
    """One record of all the shards of a suite."""
    require_role(signer, trust)
    with _receiving(candidate, trust, out) as (release, home):
        whole = parts.combined(parts.gathered(release, shards, trust, signer))
        parts.refuse_outdated(whole, [] if out else release.records)
        return _signed(release, home, whole, signer, [])


@contextmanager
def _receiving(candidate: Path, trust: Trust, out: Path | None) -> Iterator[tuple[verify.Verified, Path]]:
    """The candidate, and the folder that takes its new records. Shards may run side by side."""
    if out:
        release = verified(candidate, trust)
        yield release, supplement.prepare(out, release)
        return
    with alone_with(candidate):
        if (candidate / layout.RELEASE).exists():
            message = f"{candidate} is a published release, which never changes."
            fix = "Name a candidate's folder, or a supplement's with --out."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, file=str(candidate)))
        release = verified(candidate, trust)
        yield release, release.folder


def _signed(
    release: verify.Verified, home: Path, whole: Sequence[parts.Part], signer: Signer, found: list[Finding]
) -> Record:
    ordered = sorted(whole, key=lambda each: "look-alike" in each.record.platform)
    made = repeats.store(release, home, ordered, signer)
    record = made[0]
    ours = home == release.folder and not record.custom and record.group == FIRST_GROUP
    if ours and not any(each.platform == "proxmox" for each in [record, *release.records]):
        absent = records.without_boot(
            release, "proxmox", record.suite, "not-run", "No Proxmox server was given."
        )
        records.store(home, absent, signer)
    if refusals := records.refusals(made):
        raise Failure(*(found or refusals), data={"record": record.model_dump(mode="json")})
    return record


def trial(
    candidate: Path,
    names: Sequence[str],
    *,
    trust: Trust,
    workdir: Path,
    options: Options,
    suite: str = "smoke",
) -> session.Run:
    """Run chosen scenarios. Part of a suite qualifies nothing, so no record is written."""
    chosen = custom.choose(suite)
    scenarios = suites.pick(names, chosen.scenarios if chosen.custom else ())
    return session.run(
        verified(candidate, trust), trust, scenarios, workdir, repeats.options_for(chosen, options)
    )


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
