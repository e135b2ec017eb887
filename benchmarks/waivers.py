"""Time reading and matching waivers at two sizes. `make bench-waivers` runs this."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

from omnia_guest.builder.contents import waivers
from omnia_guest.evidence.statements.components import Lookup
from omnia_guest.evidence.statements.vulnerabilities import Vulnerability

SIZES = (500, 5000)
TARGET = 20  # linear is 10, and quadratic 100


def cpu_seconds(work: Callable[[], object]) -> float:
    """The best of three."""
    taken = []
    for _ in range(3):
        started = time.process_time()
        work()
        taken.append(time.process_time() - started)
    return min(taken)


def measure(count: int, path: Path) -> tuple[float, float]:
    """Each CVE is found in ten packages and each package has ten CVEs, so neither alone is a good index."""
    findings = [
        Vulnerability(
            id=f"CVE-2000-{n // 10}",
            advisories=[],
            package=Lookup(ecosystem="Debian:13", name=f"source{n % (count // 10)}", version="1"),
            components=[f"pkg:deb/debian/binary{n}@1?arch=amd64"],
            severity="high",
        )
        for n in range(count)
    ]
    statements = [
        {
            "vulnerability": {"name": each.id},
            "products": [{"@id": f"pkg:deb/debian/{each.package.name}"}],
            "status": "not_affected",
            "justification": "vulnerable_code_not_present",
            "status_notes": f"expires {date.today()}",
        }
        for each in findings
    ]
    vex = {"@context": "https://openvex.dev/ns/v0.2.0", "author": "Benchmark", "statements": statements}
    path.write_text(json.dumps(vex, indent=2), encoding="utf-8")
    match = partial(waivers.apply, waivers.load(path), findings)
    if not all(each.waiver for each in match()):
        raise SystemExit("A finding was not waived.")
    return cpu_seconds(partial(waivers.load, path)), cpu_seconds(match)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(count, Path(folder, "waivers.json")) for count in SIZES)
    for name, few, many in zip(("read", "match"), small, large, strict=True):
        print(
            f"{name:6}{SIZES[0]:,}: {few:.3f} s, {SIZES[1]:,}: {many:.3f} s, {many / few:.1f} times as long"
        )
    return int(any(many > TARGET * few for few, many in zip(small, large, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
