"""A user's own checks: a command in the guests, or a pytest file that runs behind the product's wall."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from defusedxml import ElementTree

from ...core import files, process, wait
from ...core.findings import Stage
from ...core.secrets import redact
from ..lab import site
from ..lab.junit import reason
from ..lab.scenario_state import Bench, expect
from ..scenarios.scenario import OwnCheck

GUESTS = "OMNIA_LAB_GUESTS"  # names the file from which `fixtures` reads them
_NO_TESTS = 5  # pytest's exit code
_KEPT, _LONGEST_SECRET = 1_000_000, 16_384  # bytes of a check's output
_GRACE = 30  # seconds for a program to end after its limit


def run(bench: Bench, name: str, check: OwnCheck, folder: Path) -> str:
    """`folder` holds the suite's files."""
    return _command(bench, check) if check.run else _pytest(bench, name, check, folder)


@dataclass(frozen=True)
class _Ran:
    code: int
    output: str  # its end, with no secret
    late: str  # the words for a limit that ran out

    @property
    def last(self) -> str:
        return self.output.strip()[-1000:]


def _limited(seconds: float) -> list[str]:
    """An interrupt lets pytest report what it had found, and where it hung."""
    return ["timeout", "--foreground", "--signal=INT", f"--kill-after={_GRACE}", f"{seconds:g}"]


def _ran(argv: Sequence[str | Path], seconds: float, script: str | None = None) -> _Ran:
    """`tail` bounds the memory."""
    words = ["bash", "-o", "pipefail", "-c", f'"$@" 2>&1 | tail -c {_KEPT}', "bash", *argv]
    deadline = wait.Deadline(seconds)
    ran = process.run(
        words, stage=Stage.REACHABILITY, timeout=seconds + 2 * _GRACE, input=script, check=False
    )
    late = f"it did not finish in {seconds:g} s" if ran.returncode and deadline.passed else ""
    cut = len(ran.stdout.encode()) >= _KEPT  # perhaps through a secret, whose rest then has no shape
    return _Ran(ran.returncode, redact(ran.stdout)[_LONGEST_SECRET * cut :], late)


def _command(bench: Bench, check: OwnCheck) -> str:
    absent = sorted(set(check.guests) - {seat.name for seat in bench.seats})
    expect(not absent, f"this lab has no guest {', '.join(absent)}")
    seconds, said = bench.plan.patience(check.seconds), []
    for seat in (each for each in bench.seats if each.name in (check.guests or [each.name])):
        argv = [*site.ssh_command(bench.site, seat.guest.node.address), "sudo bash -es -o pipefail"]
        ran = _ran([*_limited(seconds), *argv], seconds, check.script)
        expect(not ran.code, f"{seat.name}: {ran.late or f'it exited with {ran.code}'}\n{ran.last}".strip())
        said.append(f"{seat.name}: {ran.last or 'it exited with 0'}")
    return "\n".join(said)


def _pytest(bench: Bench, name: str, check: OwnCheck, folder: Path) -> str:
    home = bench.product.home
    guests = [
        {
            "name": seat.name,
            "address": str(address := seat.guest.node.address),
            "ssh": site.ssh_command(bench.site, address),
        }
        for seat in bench.seats
    ]
    files.write_json(home / "guests.json", {"guests": guests, "patience": bench.plan.patience(1)})
    (junit := home / "junit.xml").unlink(missing_ok=True)
    pytest: list[str | Path] = [
        *("env", "-C", folder, f"{GUESTS}={home}/guests.json", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"),
        *(sys.executable, "-B", "-m", "pytest", "-v", "-c", "/dev/null"),
        *(f"--rootdir={folder}", f"--confcutdir={folder}"),
        *("-p", "no:cacheprovider", "-p", f"{__package__}.fixtures", "--tb=short", f"--junitxml={junit}"),
        folder / str(check.pytest),
    ]
    seconds = bench.plan.patience(check.seconds)
    ran = _ran(bench.product.confined([*_limited(seconds), *pytest], folder), seconds)
    files.write(bench.product.logs / f"{name}.txt", ran.output)
    tests = list(_tests(junit)) if junit.exists() else []
    bench.reported += [each for each in tests if each["result"] != "skipped"]
    failed = [f"{each['name']}: {each['detail']}" for each in tests if each["result"] == "failed"]
    expect(not ran.late, "\n".join([ran.late, *failed, ran.last]))
    expect(not failed, "\n".join(failed))
    expect(ran.code in (0, _NO_TESTS), f"pytest exited with {ran.code}\n{ran.last}")
    skipped = [each["name"] for each in tests if each["result"] == "skipped"]
    expect(len(tests) > len(skipped), f"no test of {check.pytest} ran")
    return f"{len(tests) - len(skipped)} passed" + (
        f"; skipped, and so not shown: {json.dumps(skipped)}" if skipped else ""
    )


def _tests(junit: Path) -> list[dict[str, str]]:
    found = []
    for case in ElementTree.parse(junit).iter("testcase"):
        problem = next((each for tag in ("failure", "error", "skipped") for each in case.iter(tag)), None)
        result = "passed" if problem is None else "skipped" if problem.tag == "skipped" else "failed"
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        detail = "" if problem is None else reason(problem)
        if not case.get("name"):  # as after pytest.exit, whose exit code may be 0
            name, result, detail = "pytest", "failed", "it was broken off in a test"
        found.append({"name": name, "result": result, "detail": detail, "seconds": case.get("time", "0")})
    return found
