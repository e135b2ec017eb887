"""Rebuild a release from its lock with an empty stage cache, and compare the bytes with what was signed."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..core import events, files, paths
from ..core.findings import Failure, Finding, Severity, Stage
from ..evidence import layout
from ..evidence.release import verify
from ..evidence.signing import bundle
from ..evidence.signing.trust import Trust
from ..evidence.statements import provenance as statement
from . import candidate, provenance
from .image import compare
from .inputs import Inputs
from .pipeline import Formats
from .sources.settings import BuildSettings

_SHOWN = 20


@dataclass(frozen=True)
class Compared:
    name: str
    expected: str
    found: str

    @property
    def same(self) -> bool:
        return self.expected == self.found


@dataclass(frozen=True)
class Outcome:
    release: verify.Verified
    files: list[Compared]
    inside: list[str]  # the guest's paths that differ, each with how
    findings: list[Finding]


def reproduce(folder: Path, trust: Trust, settings: BuildSettings, keep: Path | None) -> Outcome:
    """Leaves the rebuilt files in `keep`, whether or not they are the same."""
    if keep:
        candidate.require_empty(keep)
    with events.step("Verify the release"):
        published = (folder / layout.RELEASE).exists()
        release = (verify.verify_release if published else verify.verify_candidate)(folder, trust)
    with files.scratch(paths.cache_dir()) as work:
        lock, out = release.folder / layout.LOCK, keep or work / "out"
        settings = replace(settings, version=release.version, lock=lock, stage_cache=work / "stages")
        with files.staged(out.absolute()) as staged, candidate.opened(settings, keep) as pipeline:
            causes = _other_source(release, trust, pipeline.inputs)
            for cause in causes:
                events.note(cause.message)
            formats = Formats(pipeline, work)
            candidate.write_reproducible(pipeline, formats.qcow2(), formats.zstd(), staged)
        names = (layout.qcow2(release.version), layout.raw(release.version), layout.SEED)
        compared = [Compared(name, release.digests[name], files.sha256(out / name)) for name in names]
        inside: list[str] = []
        if not all(each.same for each in compared[:2]):
            original = release.qcow2 if release.qcow2.exists() else release.raw
            with events.step("Find what differs inside the disk"):
                try:
                    inside = compare.disks(original, out / original.name, work)
                except Failure as failure:  # the mismatch matters more than its details
                    causes += [replace(each, severity=Severity.WARNING) for each in failure.findings]
    return Outcome(release, compared, inside, [*_mismatches(compared, inside), *causes])


def _other_source(release: verify.Verified, trust: Trust, inputs: Inputs) -> list[Finding]:
    if inputs.build_id == release.build_id:
        return []
    built = bundle.read(release.folder / layout.PROVENANCE, statement.PREDICATE_TYPE, trust, "build")
    then = {
        each["name"]: each["digest"] for each in built.predicate["buildDefinition"]["resolvedDependencies"]
    }
    now = {each.name: each.digest for each in provenance.dependencies(inputs)}
    changed = [n for n in then | now if then.get(n, {}).get("sha256") != now.get(n, {}).get("sha256")]
    commit = then.get("source", {}).get("gitCommit")
    fix = f"Check out {commit}" if commit else "Install the version of omnia-guest that built it"
    message = f"This is not the source that the release was built from. It differs in: {', '.join(changed)}."
    return [Finding(Stage.ARTIFACT, message, f"{fix}, and run again.", Severity.WARNING, field="build_id")]


def _mismatches(compared: list[Compared], inside: list[str]) -> list[Finding]:
    fix = "Compare the tool versions in the provenance with this host's, and check each site element's hooks."
    found = [
        Finding(
            Stage.ARTIFACT,
            f"{each.name} differs from the release's.",
            fix,
            field=each.name,
            expected=each.expected,
            found=each.found,
        )
        for each in compared
        if not each.same
    ]
    if inside:
        more = [f"and {len(inside) - _SHOWN} more, which --json lists"] if len(inside) > _SHOWN else []
        message = "\n  ".join(["Inside the disk, these differ:", *inside[:_SHOWN], *more])
        found.append(Finding(Stage.ARTIFACT, message, "Find the element or package that writes them."))
    return found
