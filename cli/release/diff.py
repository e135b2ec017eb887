"""The command that compares two releases."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.app import Result, Table, command, new_app
from ..common.trust import PublicKeyOption, TrustOption

app = new_app("")
Folder = Annotated[Path, typer.Argument(help="A release or a candidate.")]


@command(app, "diff", "omnia-release diff dist/omnia-guest-1.0.0 dist/latest --key release.pub")
def diff(a: Folder, b: Folder, key: PublicKeyOption = None, trust: TrustOption = None) -> Result:
    """Compare two releases: packages, vulnerabilities, profile, size and verdicts."""
    from ...core.findings import Finding, Severity, Stage
    from ...evidence import diff
    from ...evidence.release.verify import verify_candidate
    from ...evidence.signing.trust import load_trust

    warnings = []
    if key or trust:
        trusted = load_trust(key=key, trust=trust)
        a, b = (verify_candidate(folder, trusted, disks=False).folder for folder in (a, b))
    else:
        message = "No signature was checked."
        warnings.append(
            Finding(Stage.ARTIFACT, message, "Give --key or --trust.", Severity.WARNING, field="key")
        )
    found = diff.compare(diff.read(a), diff.read(b))
    lines: list[str | Table] = [f"A is {found['a']}, and B is {found['b']}."]
    lacks = {"packages": "has no SBOM", "vulnerabilities": "was not scanned"}
    for part in ("packages", "vulnerabilities", "profile", "size", "verdicts"):
        if found[part]:
            lines += ["", Table([part, "a", "b"], [list(map(_cell, each.values())) for each in found[part]])]
        else:
            said = "the same" if found[part] == [] else f"unknown, because at least one of them {lacks[part]}"
            lines += ["", f"{part.capitalize()}: {said}."]
    return Result(found | {"verified": not warnings}, warnings, lines)


def _cell(value: Any) -> Any:
    if type(value) is int:
        return f"{value:,}"
    return ", ".join(map(str, value)) if isinstance(value, list) else value
