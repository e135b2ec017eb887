"""Turn a run into records, and put them in a candidate."""

import hashlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ...core import files, paths
from ...core.findings import Finding, Stage
from ...evidence import layout
from ...evidence.release.verify import Verified
from ...evidence.signing.keys import Signer
from ...evidence.statements import attempts, record
from ...evidence.statements.record import Record
from ...profiles.catalog import FIRST_GROUP
from ...profiles.model import Profile
from ..runner.results import Outcome
from ..runner.session import Run
from ..scenarios import hardware

COMPLETE_SUITE = "full"  # the one that must boot every value


def of_run(release: Verified, run: Run, suite: str) -> Record:
    """The provider's own record, in which look-alikes have no part."""
    outcomes = [each for each in run.outcomes if not each.scenario.look_alike]
    booted = [guest for each in outcomes if each.passed for guest in each.scenario.covers]
    untested = hardware.untested(release.profile, booted)
    fields: dict[str, Any] = {
        "platform": run.plan.provider,
        "verdict": "failed",
        "suite": suite,
        "untested": untested,
    }
    fields["group"] = next((each.scenario.group for each in outcomes), FIRST_GROUP)
    return judged(_record(release, release.profile, **fields, **_what_ran(run, outcomes)))


def judged(made: Record) -> Record:
    """With the verdict that its scenarios earn. One failure among many runs is a failure."""
    failed = dict.fromkeys(each.name for each in made.scenarios if each.result != "passed")
    reasons = [f"the scenario {name} failed" for name in failed]
    platform, imitated, _ = made.platform.partition("-look-alike")
    verdict, remark = "passed" if made.custom or made.shard else "qualified", ""
    if imitated:
        verdict, remark = "look-alike", f"QEMU imitated the hardware; no {platform} took part"
    elif made.untested and (made.suite, made.group) == (COMPLETE_SUITE, FIRST_GROUP) and not made.shard:
        reasons.append(f"no passing boot had {', '.join(made.untested)}")
    if not made.scenarios:
        reasons.append("no scenario ran")
    judgement = {"verdict": "failed" if reasons else verdict, "reason": "; ".join(reasons) or remark}
    return Record.model_validate(dict(made) | judgement)


def of_look_alikes(release: Verified, run: Run, suite: str) -> list[Record]:
    """One for each imitated platform and profile. They qualify nothing, so every value stays untested."""
    grouped: dict[tuple[str, str], list[Outcome]] = {}
    for each in run.outcomes:
        if each.scenario.look_alike:
            grouped.setdefault((each.scenario.look_alike, each.scenario.profile), []).append(each)
    made = [
        _record(
            release,
            release.profiles[profile],
            platform=f"{platform}-look-alike",
            verdict="failed",
            suite=suite,
            untested=hardware.untested(release.profiles[profile], []),
            **_what_ran(run, outcomes),
        )
        for (platform, profile), outcomes in grouped.items()
    ]
    return [judged(each) for each in made]


def without_boot(
    release: Verified, platform: str, suite: str, verdict: record.Verdict, reason: str
) -> Record:
    return _record(
        release,
        release.profile,
        platform=platform,
        verdict=verdict,
        reason=reason,
        suite=suite,
        accelerator=None,
        provider=platform,
        untested=hardware.untested(release.profile, []),
        started=datetime.now(UTC),
    )


def store(
    folder: Path,
    made: Record,
    signer: Signer,
    run: Run | None = None,
    more: Mapping[str, object] | None = None,
    exhibits: Mapping[str, Path] | None = None,
) -> None:
    """The record of that name is kept as an attempt. An interruption leaves a folder that still verifies."""
    record.log(folder, made, signer, _remember(made, signer))
    home = record.folder(folder, made)

    def remove() -> None:
        (folder / layout.record_bundle(made.name)).unlink(missing_ok=True)
        shutil.rmtree(home, ignore_errors=True)

    try:
        remove()
        files.make_folder(home)
        for name, path in (exhibits_of(run, made) if run else exhibits or {}).items():
            shutil.copyfile(path, home / name)
        for name, content in (more or {}).items():
            files.write_json(home / name, content)
        record.write(folder, made, signer)
    except BaseException:
        remove()
        raise


def findings(outcomes: Sequence[Outcome], workdir: Path, suite_file: Path | None = None) -> list[Finding]:
    """The first check that did not pass in each scenario."""
    suite = f"--suite {shlex.quote(str(suite_file))} " if suite_file else ""
    return [
        Finding(
            Stage.ARTIFACT,
            f"The scenario {check.scenario} failed at {check.name}: {check.detail}",
            f"Its consoles and the product's output are in {workdir}. To look at the guests, run "
            f"`omnia-release qualify` with `{suite}--scenario {check.scenario} --keep`, "
            "and with no --out, --repeat, --shard or --group.",
            field=check.name,
        )
        for each in outcomes
        for check in [check for check in each.checks if check.result != "passed"][:1]
    ]


def refusals(made: Sequence[Record]) -> list[Finding]:
    fix = "Mend that, then qualify again."
    failed = [each for each in made if each.verdict == "failed"]
    return [Finding(Stage.ARTIFACT, f"Not qualified: {each.reason}.", fix) for each in failed]


def with_earlier_failures(made: Record, signer: Signer) -> tuple[Record, dict[str, object]]:
    """For a supplement, which has no log of attempts: this lab's failures that the record lacks.

    Its `reason` tells of them, and a file for its folder lists them.
    """
    own, known = {each.started for each in made.scenarios}, attempts.listed_in(_memory(made, signer))
    others = [
        each
        for each in known
        if (each.record, each.suite) == (made.name, made.suite) and each.started not in own
    ]
    if not others:
        return made, {}
    last = others[-1].started
    remark = f"this lab has also seen this suite fail on this disk, last on {last:%Y-%m-%d %H:%M} UTC"
    told = made.model_copy(update={"reason": "; ".join(filter(None, [made.reason, remark]))})
    return told, {attempts.EARLIER: attempts.Log(attempts=others).model_dump(mode="json")}


def learn(failures: Sequence[attempts.Attempt], made: Record, signer: Signer) -> None:
    """Add to this lab's failures with the record's disk."""
    if failures:
        path = _memory(made, signer)
        with files.lock(path.with_name(".lock"), stage=Stage.ARTIFACT, timeout=60):
            known = attempts.merged(attempts.listed_in(path), failures)
            files.write_json(path, attempts.Log(attempts=known).model_dump(mode="json"))


def _memory(made: Record, signer: Signer) -> Path:
    lab = hashlib.sha256(signer.public.hint.encode()).hexdigest()[:16]
    return paths.state_dir() / "attempts" / f"{made.disk_sha256}-{lab}.json"


def _remember(made: Record, signer: Signer) -> list[attempts.Attempt]:
    """This lab's failures with this disk. They are kept outside too, so a fresh copy of it hides none."""
    learn([made.attempt] if made.verdict == "failed" else [], made, signer)
    return attempts.listed_in(_memory(made, signer))


def exhibits_of(run: Run, made: Record) -> dict[str, Path]:
    found = {"junit.xml": run.plan.junit} if run.plan.junit.exists() else {}
    names = (each.name for each in made.scenarios)
    return found | {
        f"{name}-{path.name}": path for name in names for path in run.plan.exhibits(name).glob("*")
    }


def _what_ran(run: Run, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    plan = run.plan
    adjustments = {name for each in outcomes for name in plan.adjustments.get(each.scenario.name, [])}
    return {
        "accelerator": plan.accelerator,
        "provider": plan.provider,
        "versions": run.versions,
        "lab_adjustments": sorted(adjustments),
        "scenarios": [each.summary().model_copy(update={"started": run.started}) for each in outcomes],
        "checks": [check for each in outcomes for check in each.checks],
        "started": run.started,
        "seconds": round(run.seconds, 1),
    }


def _record(release: Verified, profile: Profile, group: str = FIRST_GROUP, **fields: Any) -> Record:
    return Record(
        profile=profile.name,
        profile_version=profile.version,
        profile_sha256=release.digests[layout.profile_file(profile.name)],
        group=group,
        disk_sha256=release.disk_sha256,
        build_id=release.build_id,
        statements=release.groups[group].statements,
        **fields,
    )
