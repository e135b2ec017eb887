"""The public keys that a site lets in. Nothing else from those files may reach a seed or a guest."""

import base64
import hashlib
import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from ..core.findings import Failure, Finding, Stage, raise_on_errors
from ..core.text import read_text
from .site import Ssh

_FIELD = "ssh.authorized_keys"
_USUAL = ("id_ed25519.pub", "id_ecdsa.pub", "id_rsa.pub")
_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa|sk)-[\w@.-]+)\s+([A-Za-z0-9+/]+={0,2})(?:\s|$)")


def authorized_keys(ssh: Ssh) -> list[str]:
    """Those named; else the identity's; else the user's own, which ssh would offer."""
    if ssh.authorized_keys:
        paths = ssh.authorized_keys
    elif ssh.identity:
        paths = [Path(f"{ssh.identity}.pub")]
        if not paths[0].exists():
            return [_public_half(ssh.identity)]
    else:
        paths = [path for name in _USUAL if (path := Path.home() / ".ssh" / name).is_file()]
    return read_keys(paths, _FIELD)


def read_keys(paths: list[Path], field: str) -> list[str]:
    findings: list[Finding] = []
    keys = [key for path in paths for key in _keys_in(path, field, findings)]
    if not keys and not findings:
        flag = " or --authorized-keys" if field == _FIELD else ""
        fix = f"Name a public key file in {field}{flag}. `ssh-keygen` makes one."
        findings.append(Finding(Stage.INPUT, "No key could log in to the guests.", fix, field=field))
    raise_on_errors(findings)
    return list(dict.fromkeys(keys))


def key_data(line: str) -> bytes:
    """The key of an authorized_keys line, as SSH sends it. Empty if there is none."""
    match = _KEY.search(line)
    return base64.b64decode(match[2]) if match and len(match[2]) % 4 == 0 else b""


def described(line: str) -> str:
    """The line with its key's fingerprint in place of the key."""
    digest = base64.b64encode(hashlib.sha256(key_data(line)).digest()).decode().rstrip("=")
    return _KEY.sub(f" SHA256:{digest} ", line, count=1).strip()


def _keys_in(path: Path, field: str, findings: list[Finding]) -> list[str]:
    text = read_text(path)

    def refuse(message: str, fix: str, line: int | None = None) -> None:
        findings.append(Finding(Stage.INPUT, message, fix, field=field, file=str(path), line=line))

    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File"):
        refuse("This is a private key, which must never enter a seed or a guest.", "Name its .pub file.")
        return []
    if "BEGIN SSH2 PUBLIC KEY" in text:
        refuse("This key is not in OpenSSH's format.", "Convert it with `ssh-keygen -i -f FILE`.")
        return []
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    keys = {number: line for number, line in lines.items() if line and not line.startswith("#")}
    for number in [number for number, line in keys.items() if not _is_key(line)][:10]:
        refuse(
            "The line is not a whole public key.", "Write each key on one line, as in a .pub file.", number
        )
    return list(keys.values())


def _is_key(line: str) -> bool:
    """A key's data is a run of length-prefixed fields, the first of which repeats its type."""
    if not (match := _KEY.search(line)):
        return False
    data, fields = key_data(line), []
    while data:
        end = 4 + int.from_bytes(data[:4], "big")
        if end > len(data):
            return False
        fields.append(data[4:end])
        data = data[end:]
    return len(fields) > 1 and fields[0] == match[1].encode()


def _public_half(identity: Path) -> str:
    data = read_text(identity).encode()
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    try:
        public = load(data, None).public_key()
        return public.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        ).decode()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        message = f"{identity} has no .pub file beside it, and is not a private key without a passphrase."
        fix = f"Write the .pub file with `ssh-keygen -y`, or name a public key in {_FIELD}."
        raise Failure(Finding(Stage.INPUT, message, fix, field="ssh.identity", file=str(identity))) from None
