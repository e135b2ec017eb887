"""in-toto Statements in Sigstore bundles that stock cosign verifies."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import files
from ..core.findings import Failure, Finding, Stage
from ..core.text import MIB, read_bytes
from .keys import Signer
from .trust import Role, Trust

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
LIMIT = 64 * MIB
REFETCH = "Get the release again from its publisher, and check that you hold the right key."


@dataclass(frozen=True)
class Statement:
    predicate_type: str
    subjects: Mapping[str, str]  # SHA-256 by name
    predicate: dict[str, Any]


def write(path: Path, statement: Statement, signer: Signer) -> None:
    body = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": sha}} for name, sha in statement.subjects.items()],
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


def read(path: Path, predicate_type: str, trust: Trust, role: Role) -> Statement:
    """The statement in a bundle. Nothing in it is parsed until its signature has passed."""
    try:
        envelope = json.loads(read_bytes(path, limit=LIMIT, stage=Stage.ARTIFACT))["dsseEnvelope"]
        payload = base64.b64decode(envelope["payload"], validate=True)
        (entry,) = envelope["signatures"]
        signature = base64.b64decode(entry["sig"], validate=True)
        if not any(key.signed(signature, _signed_bytes(payload)) for key in trust.keys(role)):
            raise refusal(path, f"is not signed by a key trusted for the role {role}")
        body = json.loads(payload)
        if (envelope["payloadType"], body["_type"]) != (PAYLOAD_TYPE, STATEMENT_TYPE):
            raise refusal(path, "does not hold an in-toto Statement")
        if body["predicateType"] != predicate_type:
            raise refusal(path, f"has the predicate type {body['predicateType']}, not {predicate_type}")
        subjects = {subject["name"]: subject["digest"]["sha256"] for subject in body["subject"]}
        return Statement(predicate_type, subjects, dict(body["predicate"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise refusal(path, "is not a valid Sigstore bundle") from None


def problem(path: Path, what: str) -> Finding:
    return Finding(Stage.ARTIFACT, f"{path} {what}.", REFETCH, field=path.name, file=str(path))


def refusal(path: Path, what: str) -> Failure:
    return Failure(problem(path, what))


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
