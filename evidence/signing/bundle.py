"""in-toto Statements in Sigstore bundles that stock cosign verifies."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...core import files
from ...core.findings import Failure, Finding, Stage
from ...core.text import MIB, read_bytes
from .keys import Signer
from .trust import Role, Trust

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
LIMIT = 64 * MIB
REFETCH = "Get the release again from its publisher, and check that you hold the right key."
M = TypeVar("M", bound=BaseModel)
_DEVELOPMENT_KEY = "developmentKey"
_MALFORMED = (ValueError, KeyError, TypeError, RecursionError)


@dataclass(frozen=True)
class Statement:
    predicate_type: str
    subjects: Mapping[str, str]  # SHA-256 by name
    predicate: dict[str, Any]
    key: str = field(default="", compare=False)  # the hint of the key that it was verified with
    # What the signer says of the signing. They annotate the first subject, which every predicate type has.
    notes: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def development_key(self) -> bool:
        return bool(self.notes.get(_DEVELOPMENT_KEY))


def write(path: Path, statement: Statement, signer: Signer) -> None:
    subjects: list[dict[str, Any]] = [
        {"name": name, "digest": {"sha256": sha}} for name, sha in statement.subjects.items()
    ]
    notes = {name: value for name, value in statement.notes.items() if name != _DEVELOPMENT_KEY}
    if signer.development:
        notes[_DEVELOPMENT_KEY] = True
    if notes and subjects:
        subjects[0]["annotations"] = notes
    body = {
        "_type": STATEMENT_TYPE,
        "subject": subjects,
        "predicateType": statement.predicate_type,
        "predicate": statement.predicate,
    }
    payload = json.dumps(body, separators=(",", ":")).encode()
    envelope = {
        "payload": base64.b64encode(payload).decode(),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"sig": base64.b64encode(signer.sign(_signed_bytes(payload))).decode()}],
    }
    material = {"publicKey": {"hint": signer.public.hint}}
    files.write_json(
        path, {"mediaType": MEDIA_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope}
    )


def read(path: Path, predicate_type: str | tuple[str, ...], trust: Trust, role: Role) -> Statement:
    """The statement in a bundle. Nothing in it is parsed until its signature has passed."""
    wanted = (predicate_type,) if isinstance(predicate_type, str) else predicate_type
    try:
        payload, signature, hint = _open(path)
        key = next((key for key in trust.keys(role) if key.signed(signature, _signed_bytes(payload))), None)
        if key is None:
            raise refusal(path, f"is not signed by a key trusted for the role {role}")
        if hint != key.hint:
            raise refusal(path, "names another key than the one that signed it")
        statement = _statement(path, payload, key.hint)
    except _MALFORMED:
        raise refusal(path, "is not a valid Sigstore bundle") from None
    if statement.predicate_type not in wanted:
        raise refusal(path, f"has the predicate type {statement.predicate_type}, not {wanted[0]}")
    return statement


def read_unverified(path: Path) -> Statement:
    """What a bundle says, whoever signed it. Never decide anything by it."""
    try:
        return _statement(path, _open(path)[0], "")
    except _MALFORMED:
        raise refusal(path, "is not a valid Sigstore bundle") from None


def parse(path: Path, content: object, model: type[M]) -> M:
    """A bundle's predicate, or a part of it, as a model."""
    try:
        return model.model_validate(content)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "predicate"
        message = f"{path} holds no valid {model.__name__.lower()}: {place}: {first['msg']}."
        fix = "Upgrade omnia-guest if a newer version wrote it."
        raise Failure(Finding(Stage.ARTIFACT, message, fix, field=path.name, file=str(path))) from None


def problem(path: Path, what: str) -> Finding:
    return Finding(Stage.ARTIFACT, f"{path} {what}.", REFETCH, field=path.name, file=str(path))


def refusal(path: Path, what: str) -> Failure:
    return Failure(problem(path, what))


def _open(path: Path) -> tuple[bytes, bytes, str]:
    """The payload, its signature and the key's hint."""
    whole = json.loads(read_bytes(path, limit=LIMIT, stage=Stage.ARTIFACT))
    envelope = whole["dsseEnvelope"]
    if (whole["mediaType"], envelope["payloadType"]) != (MEDIA_TYPE, PAYLOAD_TYPE):
        raise ValueError("another media type")
    (entry,) = envelope["signatures"]
    hint = whole["verificationMaterial"]["publicKey"]["hint"]
    return _decode(envelope["payload"]), _decode(entry["sig"]), hint


def _decode(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    if base64.b64encode(data[-(len(data) % 3 or 3) :]).decode() != text[-4:]:
        raise ValueError("the spare bits of its last letter were changed")
    return data


def _statement(path: Path, payload: bytes, key: str) -> Statement:
    body = json.loads(payload)
    if body["_type"] != STATEMENT_TYPE:
        raise refusal(path, "does not hold an in-toto Statement")
    subjects = {str(each["name"]): str(each["digest"]["sha256"]) for each in body["subject"]}
    if len(subjects) != len(body["subject"]):
        raise refusal(path, "names one file twice")
    notes = dict(body["subject"][0].get("annotations", {})) if subjects else {}
    return Statement(body["predicateType"], subjects, dict(body["predicate"]), key, notes)


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
