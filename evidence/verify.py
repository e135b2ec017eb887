"""Verify a release or a candidate offline: signatures first, then content."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ..core import files
from ..core.findings import Failure, Finding, Stage, raise_on_errors
from ..profiles import catalog
from ..profiles.model import Group, Profile
from . import bundle, grade, layout, provenance, record
from .record import Record
from .trust import Trust

RELEASE_PREDICATE = "https://in-toto.io/attestation/release/v0.1"


@dataclass(frozen=True)
class Verified:
    folder: Path
    candidate: bool
    version: str
    build_id: str
    kubernetes_version: str
    profile: Profile  # the one the disk was built for
    profiles: dict[str, Profile]
    groups: dict[str, Group]
    digests: Mapping[str, str]  # SHA-256 by file name, as signed
    records: list[Record]
    missing: list[str]  # what keeps it from production grade

    @property
    def grade(self) -> str:
        return "development" if self.missing else "production"

    @property
    def qcow2(self) -> Path:
        return self.folder / layout.qcow2(self.version)

    @property
    def raw(self) -> Path:
        return self.folder / layout.raw(self.version)

    @property
    def disk_sha256(self) -> str:
        return self.digests[self.qcow2.name]

    def qualifies(self, group: str) -> bool:
        return any(each.group == group and each.verdict == "qualified" for each in self.records)


def verify_release(folder: Path, trust: Trust, *, disks: bool = True) -> Verified:
    """With `disks` off, the disk files are neither needed nor read."""
    folder = _existing(folder)
    release = bundle.read(folder / layout.RELEASE, RELEASE_PREDICATE, trust, "release")
    return _verify(folder, trust, release, disks)


def verify_candidate(folder: Path, trust: Trust, *, disks: bool = True) -> Verified:
    """Verify the provenance, and the records that the candidate has so far."""
    return _verify(_existing(folder), trust, None, disks)


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        fix = "Name the release's folder, such as dist/latest."
        raise Failure(Finding(Stage.ARTIFACT, f"There is no release at {folder}.", fix, file=str(folder)))
    # Resolved once, so that a publish that moves `latest` cannot mix two releases.
    return folder.resolve()


def _verify(folder: Path, trust: Trust, release: bundle.Statement | None, disks: bool) -> Verified:
    built = bundle.read(folder / layout.PROVENANCE, provenance.PREDICATE_TYPE, trust, "build")
    settings = built.predicate["buildDefinition"]["externalParameters"]
    internal = built.predicate["buildDefinition"]["internalParameters"]
    version = settings["version"]
    claims = list(built.subjects.items())
    records = []
    for path in sorted(folder.glob(layout.record_bundle("*"))):
        statement = bundle.read(path, record.PREDICATE_TYPE, trust, "qualify")
        records.append(_record_of(path, statement, built, version))
        claims += [(name, sha) for name, sha in statement.subjects.items() if name != "disk"]

    present = layout.file_names(folder)
    if release:
        claims += release.subjects.items()
        covered = {*release.subjects, layout.RELEASE}
    else:
        bundles = {layout.PROVENANCE, *(layout.record_bundle(each.name) for each in records)}
        covered = {name for name, _ in claims} | bundles
    added = [
        bundle.problem(folder / name, "is not part of the release") for name in present if name not in covered
    ]
    disk_names = {layout.qcow2(version), layout.raw(version)}
    # A site may hold only one of the disk formats.
    optional = (disk_names - set(present) if disk_names & set(present) else set()) if disks else disk_names
    raise_on_errors(
        added + _changed(folder, [claim for claim in claims if claim[0] not in optional], present)
    )

    profiles, groups = catalog.read_exported(folder / layout.PROFILES)
    return Verified(
        folder=folder,
        candidate=release is None,
        version=version,
        build_id=internal["buildId"],
        kubernetes_version=settings["kubernetesVersion"],
        profile=profiles[settings["profile"]],
        profiles=profiles,
        groups=groups,
        digests=dict(claims),
        records=records,
        missing=grade.missing_for_production(records, development_key=internal["developmentKey"]),
    )


def _record_of(path: Path, statement: bundle.Statement, built: bundle.Statement, version: str) -> Record:
    try:
        found = Record.model_validate(statement.predicate)
    except ValidationError:
        raise bundle.refusal(path, "holds no valid record") from None
    if found.disk_sha256 != built.subjects[layout.qcow2(version)]:
        raise bundle.refusal(path, "is the record of another disk")
    if found.profile_sha256 != built.subjects.get(layout.profile_file(found.profile)):
        raise bundle.refusal(path, "is the record of another profile")
    return found


def _changed(folder: Path, claims: list[tuple[str, str]], present: list[str]) -> list[Finding]:
    """Only names found by listing the folder are opened, so no signed path can lead out of it."""
    findings = []
    for name in sorted({name for name, _ in claims}):
        path = folder / name
        if name not in present:
            findings.append(bundle.problem(path, "is missing"))
        elif path.is_symlink() or not path.is_file():
            findings.append(bundle.problem(path, "is not a plain file"))
        elif {files.sha256(path)} != {sha for claimed, sha in claims if claimed == name}:
            findings.append(bundle.problem(path, "differs from what was signed"))
    return findings
