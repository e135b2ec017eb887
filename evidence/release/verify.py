"""Verify a release or a candidate offline: signatures first, then content."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from ...core import files
from ...core.findings import Failure, Finding, Stage, raise_on_errors, user
from ...profiles import catalog
from .. import layout
from ..signing import bundle
from ..signing.trust import Trust
from ..statements import approval, attempts, components, hardening, provenance, record, vulnerabilities
from . import grade, supplement
from .integrity import Claim, Folder
from .verified import Verified as Verified

RELEASE_PREDICATE = "https://in-toto.io/attestation/release/v0.1"
SBOM_PREDICATE = "https://cyclonedx.org/bom"


class Release(BaseModel):
    """What we add to the standard release predicate."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    published: AwareDatetime | None = Field(None, alias="publishedOn")
    development_key: bool = Field(False, alias="developmentKey")
    rules: int = Field(1, alias="gradeRules")


def verify_release(folder: Path, trust: Trust, *, disks: bool = True) -> Verified:
    """With `disks` off, the disk files are neither needed nor read."""
    with Folder(folder) as held:
        path = held.plain(layout.RELEASE)
        statement = bundle.read(path, RELEASE_PREDICATE, trust, "release")
        claims = _needed(statement.subjects.items(), held, disks)
        held.start(name for name, _ in claims)
        added = held.added({*statement.subjects, layout.RELEASE})
        # The disks are hashed while the other statements are read, unless something is wrong already.
        if added or held.changed(claim for claim in claims if not layout.is_disk(claim[0])):
            raise Failure(*added, *held.changed(claims))
        release = bundle.parse(path, statement.predicate, Release)
        verified = _verify(held, trust, disks, list(statement.subjects.items()), release)
    return supplement.with_its_own(verified, trust)


def verify_candidate(folder: Path, trust: Trust, *, disks: bool = True) -> Verified:
    """Verify the provenance, and all that was signed since. A published folder is verified as a release."""
    if (folder / layout.RELEASE).exists():
        return verify_release(folder, trust, disks=disks)
    with Folder(folder, "candidate") as held:
        return _verify(held, trust, disks, [], None)


def verify_unpublished(folder: Path, trust: Trust, *, disks: bool = True) -> Verified:
    """For commands that add to a candidate."""
    if (folder / layout.RELEASE).exists():
        message = f"{folder} is a published release, which never changes."
        raise Failure(Finding(Stage.ARTIFACT, message, "Name a candidate's folder.", file=str(folder)))
    return verify_candidate(folder, trust, disks=disks)


def verify_disk(path: Path, release: Verified) -> str:
    """The name that a lone disk file has in the release, whatever it is called now."""
    if not (path.is_file() or path.is_block_device()):
        (found,) = bundle.refusal(path, "is not a disk file" if path.exists() else "is missing").findings
        raise Failure(replace(found, fix="Check the path.", owner=user()))
    try:
        digest = files.sha256(path)
    except OSError as error:
        raise bundle.refusal(path, f"cannot be read: {error.strerror}") from None
    for name in (release.qcow2.name, release.raw.name):
        if release.digests.get(name) == digest:
            return name
    message = f"{path} is neither {release.qcow2.name} nor {release.raw.name}."
    fix = "Copy the disk again. One that was booted, resized, converted or unpacked has another digest."
    raise Failure(Finding(Stage.ARTIFACT, message, fix, field=path.name, found=digest, file=str(path)))


def _verify(
    held: Folder, trust: Trust, disks: bool, claims: list[Claim], release: Release | None
) -> Verified:
    built, build = provenance.read(held.plain(layout.PROVENANCE), trust)
    disk = layout.qcow2(build.version)
    for name in (disk, layout.profile_file(build.profile)):
        if name not in built.subjects:
            raise bundle.refusal(held.path / layout.PROVENANCE, f"does not cover {name}")
    claims = [*claims, *built.subjects.items()]
    held.start(name for name, _ in _needed(claims, held, disks))

    records, bundles, development, in_log = [], {}, [], []
    for name in held.matching(layout.record_bundle("*")):
        statement = bundle.read(held.plain(name), record.PREDICATE_TYPE, trust, "qualify")
        found, signed = record.check(held.path / name, statement, built.subjects[disk], built.subjects)
        if statement.development_key and found.verdict != "not-run":  # which claims nothing
            development.append(name)
        if statement.notes.get(attempts.LOGGED):
            in_log.append(found)
        records.append(found)
        claims += signed.items()
        bundles[name] = files.sha256(held.path / name)
    history, kept = _history(held, trust, built.subjects[disk], records, in_log)
    claims += kept.items()
    digests = dict(claims) | bundles

    scan, entitlement, hardened, marked = _contents(held, trust, {disk: built.subjects[disk]})
    approvals, unchecked = [], []
    for name in held.matching(layout.approval_bundle("*", "*")):
        path, role = held.plain(name), approval.role_of(name)
        if role is None:
            raise bundle.refusal(path, "is the approval of no known role")
        if trust.keys(role):
            about = approval.read(
                path,
                role,
                trust,
                digests,
                disk=disk,
                profile=build.profile,
                records=records,
                failures=history.failures,
                scan=scan,
            )
            approvals.append(about)
            development += [name] if about.development_key else []
        else:
            unchecked.append(name)

    self_signed = {
        layout.PROVENANCE,
        layout.VULNERABILITIES,
        *held.matching(layout.approval_bundle("*", "*")),
    }
    needed = _needed(claims, held, disks)
    unfinished = [] if release else attempts.unfinished(held.names, history, digests)
    # A candidate's OpenVEX document is a copy for people, and publishing writes it again from the scan.
    added = [] if release else held.added({*digests, *self_signed, *unfinished, layout.VEX})
    raise_on_errors(added + held.changed(needed))

    profiles, groups = catalog.read_exported(held.path / layout.PROFILES)
    if build.profile not in profiles:
        raise bundle.refusal(held.path / layout.profile_file(build.profile), "holds another profile")
    verified = Verified(
        folder=held.path,
        candidate=release is None,
        version=build.version,
        build_id=build.build_id,
        kubernetes_version=build.kubernetes_version,
        profile=profiles[build.profile],
        profiles=profiles,
        groups=groups,
        digests=digests,
        records=records,
        missing=[],
        provenance=build,
        judged_at=(release and release.published) or datetime.now(UTC),
        scan=scan,
        entitlement=entitlement,
        approvals=approvals,
        unchecked_approvals=unchecked,
        checked_disks=sorted({name for name, _ in needed if layout.is_disk(name)}),
        history=history,
        hardening=hardened,
        unfinished=unfinished,
        development_signed=marked + development,
        first_rules=release is not None and release.rules < grade.RULES,
    )
    development_key = build.development_key or bool(release and release.development_key)
    return replace(verified, missing=grade.missing_for_production(verified, development_key=development_key))


def _history(
    held: Folder, trust: Trust, disk_sha256: str, records: list[record.Record], in_log: list[record.Record]
) -> tuple[attempts.History, dict[str, str]]:
    """Every attempt, and the digests of their files. The log tells of one whose files are gone."""
    logged, kept = list[attempts.Attempt](), {}
    if layout.ATTEMPT_LOG in held.names:
        path = held.plain(layout.ATTEMPT_LOG)
        logged, signed = attempts.read(path, trust, disk_sha256)
        kept = {name: sha for name, sha in signed.items() if name in held.names}
        kept[layout.ATTEMPT_LOG] = files.sha256(path)
    known = {each.identity for each in logged}
    unlogged = [each.name for each in in_log if each.attempt.identity not in known]
    return attempts.History(attempts.merged(logged, [each.attempt for each in records]), unlogged), kept


def _contents(
    held: Folder, trust: Trust, disk: dict[str, str]
) -> tuple[vulnerabilities.Scan | None, components.Entitlement | None, hardening.Hardening | None, list[str]]:
    """The statements about what the disk holds. A release may lack any of them.

    The list names those that a development key signed.
    """
    statements, scan, entitlement, hardened = {}, None, None, None
    if layout.SBOM in held.names:
        statements[layout.SBOM] = bundle.read(held.plain(layout.SBOM), SBOM_PREDICATE, trust, "build")
    if layout.LICENCES in held.names:
        path = held.plain(layout.LICENCES)
        statements[layout.LICENCES] = bundle.read(path, components.PREDICATE_TYPE, trust, "build")
        entitlement = bundle.parse(path, statements[layout.LICENCES].predicate, components.Entitlement)
    if layout.VULNERABILITIES in held.names:
        statements[layout.VULNERABILITIES], scan = vulnerabilities.read(
            held.plain(layout.VULNERABILITIES), trust
        )
    if layout.HARDENING in held.names:
        statements[layout.HARDENING], hardened = hardening.read(held.plain(layout.HARDENING), trust)
    for name, statement in statements.items():
        if statement.subjects != disk:
            raise bundle.refusal(held.path / name, "is about another disk")
    return scan, entitlement, hardened, [name for name, each in statements.items() if each.development_key]


def _needed(claims: Iterable[Claim], held: Folder, disks: bool) -> list[Claim]:
    """A site may hold only one of the disk formats."""
    listed = list(claims)
    signed = {name for name, _ in listed if layout.is_disk(name)}
    wanted = (signed & held.names or signed) if disks else set()
    return [(name, sha) for name, sha in listed if name not in signed - wanted]
