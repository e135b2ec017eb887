"""Sign a manifest, and open a signed one. The signed statement holds the manifest and each digest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ...core import documents, files
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from ...evidence.signing import bundle
from ...evidence.signing.keys import Signer
from ...evidence.signing.trust import Trust
from .artifacts import Origin
from .manifest import SIGNED, Manifest, faults

PREDICATE = "urn:omnia-guest:update-manifest:v1"
SUBJECT = "manifest"  # no artifact can have this location


@dataclass(frozen=True)
class Update:
    manifest: Manifest
    digests: Mapping[str, str]  # of the manifest's file, and of each artifact by its location

    @property
    def sha256(self) -> str:
        return self.digests[SUBJECT]


def bundle_path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.name}.sigstore.json")


def load_manifest(path: Path) -> Manifest:
    document = documents.read_yaml(path)
    manifest = document.parse(Manifest)
    placed = documents.Document(path, document.data, Stage.ARTIFACT)
    raise_on_errors(placed.finding(*fault) for fault in faults(manifest))
    return manifest


def sign(path: Path, signer: Signer, ca: Path | None = None) -> Update:
    manifest, origin = load_manifest(path), Origin(path.parent, ca)
    digests, findings = {SUBJECT: files.sha256(path)}, []
    payloads = [
        payload for _, each in manifest.changes() for payload in (each.update, each.towards("source"))
    ]
    for artifact in dict.fromkeys(each for payload in payloads for each in payload.artifacts):
        try:
            if artifact.sha256:
                origin.check(artifact, artifact.sha256)
            digests[artifact.location] = artifact.sha256 or origin.digest(artifact)
        except Failure as failure:
            findings += failure.findings
    raise_on_errors(findings)
    statement = bundle.Statement(PREDICATE, digests, manifest.model_dump(mode="json", exclude_none=True))
    bundle.write(bundle_path(path), statement, signer)
    return Update(manifest, digests)


def open_bundle(path: Path, trust: Trust) -> Update:
    statement = bundle.read(path, PREDICATE, trust, "release")
    try:
        manifest = Manifest.model_validate(statement.predicate, context=SIGNED)
    except ValidationError:
        raise bundle.refusal(path, "holds a manifest that this version cannot read") from None
    if fault := next(faults(manifest), None):
        raise Failure(Finding(Stage.ARTIFACT, fault[1], fault[2], file=str(path)))
    return Update(manifest, statement.subjects)


def open_signed(path: Path, trust: Trust) -> Update:
    digest, fix = files.sha256(path), f"Have it signed: omnia-rollout sign {path} --key KEY."
    if not bundle_path(path).exists():
        message = f"{path} is not signed: there is no {bundle_path(path).name} beside it."
        raise Failure(Finding(Stage.ARTIFACT, message, fix, file=str(path)))
    update = open_bundle(bundle_path(path), trust)
    if update.sha256 != digest:
        raise Failure(
            Finding(Stage.ARTIFACT, f"{path} has changed since it was signed.", fix, file=str(path))
        )
    return update
