"""A user's own checks: a command in the guests, or a pytest file that runs behind the product's wall."""

import json
import sys
from pathlib import Path

from defusedxml import ElementTree

from ...core import files, process
from ...core.findings import Failure, Stage
from ...core.secrets import redact
from ..lab import site
from ..lab.junit import reason
from ..lab.scenario_state import Bench, expect
from ..scenarios.scenario import OwnCheck

GUESTS = "OMNIA_LAB_GUESTS"  # names the file from which `fixtures` reads them
_NO_TESTS = 5  # pytest's exit code


def run(bench: Bench, name: str, check: OwnCheck, folder: Path) -> str:
    """`folder` holds the suite's files."""
    try:
        return _command(bench, check) if check.run else _pytest(bench, name, check, folder)
    except Failure:
        raise AssertionError(f"it did not finish in {bench.plan.patience(check.seconds):g} s") from None


def _command(bench: Bench, check: OwnCheck) -> str:
    script, said = check.script, []
    for seat in (each for each in bench.seats if each.name in (check.guests or [each.name])):
        argv = [*site.ssh_command(bench.site, seat.guest.node.address), "sudo bash -es -o pipefail"]
        seconds = bench.plan.patience(check.seconds)
        ran = process.run(argv, stage=Stage.REACHABILITY, timeout=seconds, input=script, check=False)
        output = redact(ran.stdout + ran.stderr).strip()[-1000:]
        expect(not ran.returncode, f"{seat.name}: it exited with {ran.returncode}\n{output}".strip())
        said.append(f"{seat.name}: {output or 'it exited with 0'}")
    expect(said, "it names no guest of this lab")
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
        *(
            sys.executable,
            "-B",
            "-m",
            "pytest",
            "-c",
            "/dev/null",
            f"--rootdir={folder}",
            f"--confcutdir={folder}",
        ),
        *("-p", "no:cacheprovider", "-p", f"{__package__}.fixtures", "--tb=short", f"--junitxml={junit}"),
        folder / str(check.pytest),
    ]
    argv, seconds = bench.product.confined(pytest, folder), bench.plan.patience(check.seconds)
    ran = process.run(argv, stage=Stage.REACHABILITY, timeout=seconds, check=False)
    files.write(bench.product.logs / f"{name}.txt", redact(ran.stdout + ran.stderr))
    tests = list(_tests(junit)) if junit.exists() else []
    bench.reported += [each for each in tests if each["result"] != "skipped"]
    failed = [f"{each['name']}: {each['detail']}" for each in tests if each["result"] == "failed"]
    expect(not failed, "\n".join(failed))
    last = redact(ran.stdout + ran.stderr).strip()[-1000:]
    expect(ran.returncode in (0, _NO_TESTS), f"pytest exited with {ran.returncode}\n{last}")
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
