import re
import subprocess
from pathlib import Path

import pytest
from omnia_guest.builder.sources import conda
from omnia_guest.core import documents
from omnia_guest.qualify.scenarios import suites

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / "examples" / "qualify.github.yml"


@pytest.fixture(scope="module")
def actionlint():
    pin = documents.load(Path(__file__).with_name("actionlint.yml"), conda.CondaPackage)
    argv = [conda.unpacked(pin) / "bin" / "actionlint", "-"]
    return lambda text: subprocess.run(argv, input=text, capture_output=True, text=True, timeout=300)


def test_actionlint_accepts_the_example(actionlint):
    ran = actionlint(WORKFLOW.read_text())
    assert (ran.returncode, ran.stdout) == (0, "")


def test_actionlint_would_refuse_a_mistake(actionlint):
    ran = actionlint(WORKFLOW.read_text().replace("inputs.suite", "inputs.suit"))
    assert (ran.returncode, '"suit" is not defined' in ran.stdout) == (1, True)


def test_the_example_names_real_suites_and_make_variables():
    workflow = documents.read_yaml(WORKFLOW).data
    assert set(workflow["on"]["workflow_dispatch"]["inputs"]["suite"]["options"]) <= suites.suites().keys()
    (line,) = [each["run"] for each in workflow["jobs"]["qualify"]["steps"] if "make " in each.get("run", "")]
    variables = set(re.findall(r"(\w+)=", line))
    assert variables and variables <= set(re.findall(r"\$\((\w+)\)", (ROOT / "Makefile").read_text()))


def test_actionlint_accepts_the_nightly_rescan(actionlint):
    ran = actionlint((ROOT / "examples/watch.github.yml").read_text())
    assert (ran.returncode, ran.stdout) == (0, "")


def test_both_nightly_jobs_run_the_same_real_commands():
    def commands(name):
        lines = re.findall(
            r"omnia-(?:release|guest) .* --.*|omnia-release advisories fetch", name.read_text()
        )
        return [re.sub(r' \|\|.*|"[^"]*"', "", line).split() for line in lines]

    github, gitlab = (commands(ROOT / f"examples/watch.{each}.yml") for each in ("github", "gitlab"))
    assert github == gitlab and len(github) == 4
    promised = (ROOT / "tests/compatibility/commands.txt").read_text().splitlines()
    for words in github:
        command = " ".join(words[: 3 if words[1] == "advisories" else 2])
        assert {command, *(f"{command} {each}" for each in words if each.startswith("--"))} <= set(promised)


def test_actionlint_accepts_the_shards_and_both_pipelines_run_the_same_real_commands(actionlint):
    github, gitlab = ((ROOT / f"examples/shards.{each}.yml").read_text() for each in ("github", "gitlab"))
    ran = actionlint(github)
    assert (ran.returncode, ran.stdout) == (0, "")

    def flags(text):
        lines = re.findall(r'"\$RELEASE" (\w+)(.*)', text)
        return [
            f"omnia-release {verb} {flag}" for verb, rest in lines for flag in re.findall(r"--[\w-]+", rest)
        ]

    assert flags(github) == flags(gitlab) and len(flags(github)) == 7
    assert set(flags(github)) <= set((ROOT / "tests/compatibility/commands.txt").read_text().splitlines())
