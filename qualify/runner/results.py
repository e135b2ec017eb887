"""Read the JUnit report against the plan. Only a check that was planned, ran and passed counts as passed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from ...evidence.statements import record
from ..checks import CRITERIA
from ..lab.junit import reason
from ..scenarios.scenario import Scenario

Result = Literal["passed", "failed", "skipped"]
_LONGEST_DETAIL = 4000
_GAP = "\n[... cut here ...]\n"


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    checks: list[record.Check]
    seconds: float
    unfinished: bool = False  # it did not pass, though no check came to a verdict against it
    cis: record.Benchmark | None = None

    @property
    def passed(self) -> bool:
        return all(check.result == "passed" for check in self.checks)

    def summary(self) -> record.Scenario:
        return record.Scenario(
            name=self.scenario.name,
            result="passed" if self.passed else "failed",
            seconds=round(self.seconds, 1),
            hardware=[guest.model_dump(mode="json") for guest in self.scenario.guests],
            criteria=sorted(
                {*self.scenario.criteria, *(name for each in self.checks for name in each.criteria)}
            ),
            cis=self.cis,
        )


def read(junit: Path, scenarios: Sequence[Scenario]) -> list[Outcome]:
    cases = _cases(junit)
    outcomes = []
    for scenario in scenarios:
        found = [cases.get(f"{scenario.name}:{name}", []) for name in scenario.checks]
        checks = [
            check
            for name, own in zip(scenario.checks, found, strict=True)
            for check in _checks(scenario, name, own)
        ]
        seconds = sum(float(case.get("time", 0)) for own in found for case in own)
        judged = any(case.find("failure") is not None for own in found for case in own)
        whole = all(check.result == "passed" for check in checks if check.name in scenario.checks)
        listed = [each for own in found for case in own for each in case.iterfind(".//property[@name='cis']")]
        cis = record.Benchmark.model_validate_json(listed[-1].get("value", "")) if listed else None
        outcomes.append(Outcome(scenario, checks, seconds, unfinished=not (judged or whole), cis=cis))
    return outcomes


def _cases(junit: Path) -> dict[str, list[Element]]:
    """By test id. A test that fails and then breaks in its clean-up is listed twice."""
    try:
        listed = list(ElementTree.fromstring(junit.read_bytes()).iter("testcase"))
    except (OSError, ParseError):
        return {}
    cases: dict[str, list[Element]] = {}
    for case in listed:
        if match := re.search(r"\[(.+)\]", case.get("name", "")):
            cases.setdefault(match[1], []).append(case)
    return cases


def _checks(scenario: Scenario, name: str, cases: list[Element]) -> list[record.Check]:
    properties = {each.get("name"): each.get("value", "") for case in cases for each in case.iter("property")}
    problems = [child for case in cases for child in case if child.tag in ("failure", "error", "skipped")]
    result: Result
    if problems:
        result = "skipped" if all(each.tag == "skipped" for each in problems) else "failed"
        detail = reason(problems[0])
    elif "detail" in properties:
        result, detail = "passed", properties["detail"]
    else:
        result, detail = "failed", "the lab ended before this check did"
    own = record.Check(
        name=name,
        scenario=scenario.name,
        result=result,
        detail=_abridged(detail),
        criteria=_criteria(scenario, name),
        seconds=float(properties["seconds"]) if "seconds" in properties else None,
    )
    return [own, *(_reported(scenario, name, each) for each in json.loads(properties.get("reported", "[]")))]


def _abridged(detail: str) -> str:
    """The start says what failed, and the end often says why."""
    if len(detail) <= _LONGEST_DETAIL:
        return detail
    half = (_LONGEST_DETAIL - len(_GAP)) // 2
    return f"{detail[:half]}{_GAP}{detail[-half:]}"


def _criteria(scenario: Scenario, check: str) -> list[str]:
    # That a fault caused no lifecycle action is the half of AC-004 that only the hypervisor can show.
    if check == "undisturbed" and "api-broken" in scenario.checks:
        return ["AC-004"]
    return [name for name, checks in CRITERIA.items() if check in checks and not scenario.look_alike]


def _reported(scenario: Scenario, within: str, check: dict[str, Any]) -> record.Check:
    return record.Check(
        name=f"{within}/{check['name']}",
        scenario=scenario.name,
        result="passed" if check["result"] == "passed" else "failed",
        node=check.get("node"),
        detail=_abridged(str(check.get("detail") or "")),
        seconds=check.get("seconds"),
    )
