"""Signing keys, in PEM: P-256 by default, Ed25519 too."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from ..core import files
from ..core.findings import Failure, Finding, Stage
from ..core.text import read_text

_PEM = serialization.Encoding.PEM
_SPKI = serialization.PublicFormat.SubjectPublicKeyInfo


@dataclass(frozen=True)
class PublicKey:
    key: ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey

    @property
    def hint(self) -> str:
        """The key's name in a Sigstore bundle."""
        der = self.key.public_bytes(serialization.Encoding.DER, _SPKI)
        return base64.b64encode(hashlib.sha256(der).digest()).decode()

    def signed(self, signature: bytes, data: bytes) -> bool:
        try:
            if isinstance(self.key, ec.EllipticCurvePublicKey):
                self.key.verify(signature, data, ec.ECDSA(hashes.SHA256()))
            else:
                self.key.verify(signature, data)
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class Signer:
    key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
    development: bool = False  # made by us for want of a supplied key

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.key.public_key())

    def sign(self, data: bytes) -> bytes:
        if isinstance(self.key, ec.EllipticCurvePrivateKey):
            return self.key.sign(data, ec.ECDSA(hashes.SHA256()))
        return self.key.sign(data)


def generate(path: Path) -> Signer:
    """Write a new key to `path`, and its public half beside it as `.pub`."""
    if path.exists():
        fix = "Choose another name: a key is never overwritten."
        raise Failure(Finding(Stage.INPUT, f"{path} exists already.", fix, file=str(path)))
    key = ec.generate_private_key(ec.SECP256R1())
    files.write(path.with_suffix(".pub"), key.public_key().public_bytes(_PEM, _SPKI))
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files.write(path, private, mode=0o600)
    return Signer(key)


def development_signer(path: Path) -> Signer:
    with files.lock(path.with_name(".lock"), stage=Stage.ARTIFACT, timeout=30):
        signer = load_signer(path) if path.exists() else generate(path)
    return Signer(signer.key, development=True)


def load_signer(path: Path) -> Signer:
    try:
        key = serialization.load_pem_private_key(read_text(path).encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey):
        raise _not_a_key(path, "private")
    return Signer(key)


def load_public(path: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(read_text(path).encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey):
        raise _not_a_key(path, "public")
    return PublicKey(key)


def _not_a_key(path: Path, half: str) -> Failure:
    message = f"{path} is not a P-256 or Ed25519 {half} key in PEM."
    return Failure(Finding(Stage.INPUT, message, "`omnia-release keygen` makes a pair.", file=str(path)))
