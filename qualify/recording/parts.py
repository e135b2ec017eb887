"""Split a suite over machines, and make one record of several runs or of all its shards."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from ...core.findings import Failure, Finding, Stage
from ...evidence import layout
from ...evidence.release import supplement
from ...evidence.release.verify import Verified
from ...evidence.signing import bundle
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from ...evidence.statements import attempts, record
from ...evidence.statements.record import Record, Shard
from ..scenarios import suites
from ..scenarios.custom import ARCHIVE
from ..scenarios.scenario import Scenario
from . import records


@dataclass(frozen=True)
class Part:
    record: Record
    exhibits: Mapping[str, Path]  # by their names in the record's folder
    earlier: Sequence[attempts.Attempt] = ()  # the failures that its lab knew of


def shard(scenarios: Sequence[Scenario], text: str) -> tuple[list[Scenario], Shard]:
    """Each machine comes to the same split: the largest scenario goes to the shard with the fewest guests."""
    number, of = (
        map(int, found.groups()) if (found := re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)) else (0, 0)
    )
    if not 1 <= number <= of <= len(scenarios):
        fix = f"Write K/N, where K is from 1 to N, and N at most the suite's {len(scenarios)} scenarios."
        raise Failure(Finding(Stage.INPUT, f"{text!r} is no shard of this suite.", fix, field="shard"))
    shards: list[list[Scenario]] = [[] for _ in range(of)]
    for scenario in sorted(scenarios, key=lambda each: -len(each.guests)):
        min(shards, key=lambda those: sum(len(each.guests) for each in those)).append(scenario)
    return shards[number - 1], Shard(number=number, of=of, scenarios=[each.name for each in scenarios])


def combined(parts: Sequence[Part], shard: Shard | None = None) -> list[Part]:
    """One for each record's name. A scenario that several hold is kept as so many runs."""
    names = dict.fromkeys(each.record.name for each in parts)
    return [_one([each for each in parts if each.record.name == name], shard) for name in names]


def _one(parts: Sequence[Part], shard: Shard | None) -> Part:
    every, runs = [each.record for each in parts], Counter[str]()
    scenarios, checks, exhibits = [], [], dict[str, Path]()
    for part in parts:
        scenarios += [
            each.model_copy(update={"run": runs[each.name] + each.run}) for each in part.record.scenarios
        ]
        checks += [
            each.model_copy(update={"run": runs[each.scenario] + each.run}) for each in part.record.checks
        ]
        runs.update(each.name for each in part.record.scenarios)
        for name, path in part.exhibits.items():
            names = chain([name], (f"{number}.{name}" for number in count(2)))
            exhibits[next(each for each in names if each not in exhibits or each == ARCHIVE)] = path
    versions = {
        key: sorted({each.versions[key] for each in every if key in each.versions})
        for one in every
        for key in one.versions
    }
    whole = every[0].model_copy(
        update={
            "scenarios": scenarios,
            "checks": checks,
            "untested": [
                value for value in every[0].untested if all(value in each.untested for each in every)
            ],
            "lab_adjustments": sorted({name for each in every for name in each.lab_adjustments}),
            "versions": {key: ", ".join(found) for key, found in versions.items()},
            "started": min(each.started for each in every),
            "seconds": round(sum(each.seconds for each in every), 1),
            "shard": shard,
            "replay_of": None,
        }
    )
    return Part(records.judged(whole), exhibits, attempts.merged(*(each.earlier for each in parts)))


def gathered(release: Verified, folders: Sequence[Path], trust: Trust, signer: Signer) -> list[Part]:
    """The records of these shards, if they are all of one suite on this disk, and leave no scenario out."""
    parts: list[Part] = []
    for folder in folders:
        held = supplement.read(folder, release, trust)
        if not (held.records and all(each.shard for each in held.records)):
            raise _refusal(f"{folder} is not a shard.", "Name what `qualify --shard` wrote.")
        for each in held.records:
            if (
                bundle.read_unverified(held.folder / layout.record_bundle(each.name)).development_key
                and not signer.development
            ):
                raise _refusal(
                    f"A development key signed {folder}.", "Run that shard again with a supplied key."
                )
            home = record.folder(held.folder, each)
            shown = (
                path for path in sorted(home.iterdir()) if path.name not in ("record.json", attempts.EARLIER)
            )
            if each not in (part.record for part in parts):
                earlier = attempts.listed_in(home / attempts.EARLIER)
                earlier += [each.attempt] if each.verdict == "failed" else []
                parts.append(Part(each, {path.name: path for path in shown}, earlier))
    first = parts[0].record
    for key in ("suite", "custom", "provider", "accelerator", "group"):
        if any(getattr(each.record, key) != getattr(first, key) for each in parts):
            what = "suite's files" if key == "custom" else key
            raise _refusal(f"The shards differ in their {what}.", "Run them all with the same.")
    planned = {name for each in parts if each.record.shard for name in each.record.shard.scenarios}
    planned |= set() if first.custom else {each.name for each in suites.suite(first.suite, first.group)}
    if missing := planned - {scenario.name for each in parts for scenario in each.record.scenarios}:
        raise _refusal(f"No shard holds {', '.join(sorted(missing))}.", "Name every shard of the suite.")
    return sorted(parts, key=lambda each: each.record.started)


def refuse_outdated(whole: Sequence[Part], present: Sequence[Record]) -> None:
    """A record that holds a later run of any scenario must stay."""
    for new in (each.record for each in whole):
        newest = {
            each.name: each.started
            for each in sorted(new.scenarios, key=lambda one: one.started or new.started)
        }
        for old in (each for each in present if each.name == new.name):
            if any(
                (each.started or old.attempt.started) > (newest.get(each.name) or new.started)
                for each in old.scenarios
            ):
                message = (
                    f"The record {old.name} is of a later run than these shards, which must not replace it."
                )
                raise _refusal(message, "Name the later shards too, run them again, or give --out.")


def _refusal(message: str, fix: str) -> Failure:
    return Failure(Finding(Stage.ARTIFACT, message, fix, field="shard"))
