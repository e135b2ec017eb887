"""Run a release's recorded scenarios again, on the recorded hardware, and say what came out differently."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from ...core import events, files
from ...core.documents import Model
from ...core.findings import Failure, Finding, Severity, Stage
from ...evidence import layout
from ...evidence.release import supplement, verify
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from ...evidence.statements.record import Record
from ...evidence.statements.record import folder as record_folder
from ...profiles.catalog import FIRST_GROUP
from ..runner import session
from ..scenarios import custom, groups, suites
from ..scenarios.hardware import Hardware
from ..scenarios.scenario import Scenario
from . import records, repeats


class Difference(Model):
    record: str
    field: str
    recorded: Any
    replayed: Any


class Differences(Model):
    """How a replayed record differs from the first."""

    format: Literal[1] = 1
    differences: list[Difference]


@dataclass(frozen=True)
class Replay:
    folder: Path  # the supplement
    records: list[Record]
    differences: list[Difference]
    findings: list[Finding]


def replay(
    folder: Path,
    *,
    trust: Trust,
    signer: Signer,
    out: Path | None,
    workdir: Path,
    options: session.Options,
    of: Path | None = None,
    allow_code: bool = False,
) -> Replay:
    """`of` names a supplement, whose records are replayed instead of the release's own."""
    with events.step("Verify the release"):
        release = verify.verify_candidate(folder, trust)
        source = supplement.read(of, release, trust) if of else release
    ran = [each for each in source.records if each.scenarios]
    known = {FIRST_GROUP, *groups.suites()}
    recorded = [each for each in ran if each.provider == options.provider and each.group in known]
    if not recorded:
        message = f"{of or folder} has no record of a scenario that ran on {options.provider}."
        raise Failure(Finding(Stage.ARTIFACT, message, "Name a release, or a qualified candidate."))
    findings = [_left_out(each) for each in ran if each not in recorded]
    planned, unasked = [], []
    for key in dict.fromkeys((each.group, each.custom and each.suite) for each in recorded):
        those = [each for each in recorded if (each.group, each.custom and each.suite) == key]
        suite = _suite(those, archive := record_folder(source.folder, those[0]) / custom.ARCHIVE)
        if any(each.own for each in suite.scenarios) and not allow_code:
            unasked.append(_unasked(suite, archive))
        else:
            planned.append((suite, those))
    if not planned:
        raise Failure(*unasked)
    findings += [each.as_warning() for each in unasked]
    out = supplement.prepare(out or _default_folder(release), release)
    stored, found, failures = [], [], []
    for suite, those in planned:
        runs = repeats.Runs(release, suite, those[0].shard)
        runs.run(1, trust, workdir, replace(options, resize=False))
        again = {each.record.name: each for each in runs.whole}
        for before in those:
            digest, part = files.sha256(source.folder / layout.record_bundle(before.name)), again[before.name]
            made, earlier = records.with_earlier_failures(part.record, signer)
            stored.append(made.model_copy(update={"replay_of": digest}))
            own = list(differences(before, stored[-1]))
            listed = Differences(differences=own).model_dump(mode="json")
            records.store(
                out, stored[-1], signer, None, {"differences.json": listed, **earlier}, part.exhibits
            )
            found += own
        failures += runs.findings
    return Replay(out, stored, found, [*(failures or records.refusals(stored)), *findings])


def differences(recorded: Record, replayed: Record) -> Iterator[Difference]:
    before, after = _comparable(recorded), _comparable(replayed)
    checked = _results(recorded)
    before |= checked
    # A check that is newer than the record has nothing to differ from, unless it fails.
    after |= {k: result for k, result in _results(replayed).items() if k in checked or result == "failed"}
    for field in before | after:
        if before.get(field) != after.get(field):
            yield Difference(
                record=recorded.name, field=field, recorded=before.get(field), replayed=after.get(field)
            )


def _comparable(record: Record) -> dict[str, object]:
    """Times and details differ in every run, so they are left out."""
    values = record.model_dump(include={"verdict", "accelerator", "lab_adjustments", "untested"})
    values |= {f"versions.{name}": version for name, version in record.versions.items()}
    for scenario in sorted(
        record.scenarios, key=lambda each: each.result != "passed"
    ):  # the worst run counts
        values[f"{scenario.name}: result"] = scenario.result
        for number, hardware in enumerate(scenario.hardware, 1):
            values |= {f"{scenario.name}: guest {number}: {key}": value for key, value in hardware.items()}
    return values


def _results(record: Record) -> dict[str, str]:
    results: dict[str, str] = {}
    for check in sorted(record.checks, key=lambda each: ("passed", "skipped", "failed").index(each.result)):
        results[": ".join(filter(None, [check.scenario, check.name, check.node]))] = check.result
    for scenario in record.scenarios:
        for control in scenario.cis.checks if scenario.cis else ():
            results[f"{scenario.name}: cis/{control.id}: {control.node}"] = control.result
    return results


def _suite(recorded: Sequence[Record], archive: Path) -> custom.Suite:
    """Today's checks of each recorded scenario, or its own suite's, with the guests that it had then."""
    first = recorded[0]
    suite = custom.of_record(first.custom, archive) if first.custom else custom.Suite(first.suite, [])
    known, scenarios = {each.name: each for each in suite.scenarios} or suites.every_scenario(), {}
    for record in recorded:
        for each in record.scenarios:
            try:
                guests = [Hardware.model_validate(hardware) for hardware in each.hardware]
                scenarios[each.name] = Scenario.model_validate(dict(known[each.name]) | {"guests": guests})
            except (KeyError, ValidationError):
                message = f"This version cannot boot the scenario {each.name} of the record {record.name}."
                fix = "Replay with the version of omnia-guest that made the release."
                raise Failure(Finding(Stage.ARTIFACT, message, fix, field="scenario")) from None
    return replace(
        suite, name=first.suite, scenarios=[scenarios[name] for name in known if name in scenarios]
    )


def _unasked(suite: custom.Suite, archive: Path) -> Finding:
    message = f"The suite {suite.name} was not replayed: it has commands or tests of its own."
    fix = f"Its signature has passed. Read it in {archive}, then add --allow-code if you agree to run it."
    return Finding(Stage.INPUT, message, fix, field="allow-code")


def _default_folder(release: verify.Verified) -> Path:
    names = (Path(f"replay-{release.version}-{number}") for number in range(1, 1 << 30))
    return next(path for path in names if not path.exists())


def _left_out(record: Record) -> Finding:
    message = f"The record {record.name} was not replayed: it is of another provider, or of an unknown group."
    fix = f"Run its suite again on {record.provider}."
    return Finding(Stage.ARTIFACT, message, fix, Severity.WARNING, field="provider")
