"""The administrator's private keys, and the host keys that the site trusts."""

import asyncio
import getpass
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import asyncssh

from ..core import files, secrets
from ..core.findings import Failure, Finding, Stage
from ..core.text import MIB, read_bytes, read_text

PASSPHRASE_VARIABLE = "OMNIA_GUEST_SSH_PASSPHRASE"
USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Keyring:
    """Asks for a passphrase only after the agent and the open keys were refused, and once for all nodes."""

    def __init__(self, identity: Path | None) -> None:
        self._identity = identity
        self._keys: dict[Path, asyncssh.SSHKey | None] = {}  # None while locked
        self._asked: set[Path] = set()
        self._prompt = asyncio.Lock()
        if identity:
            self._keys[identity] = _read(identity)

    def candidates(self, configured: Sequence[str]) -> list[Path]:
        """`configured` is the host's IdentityFile list in the SSH configuration."""
        for path in (usual := [Path(name).expanduser() for name in configured or USUAL_KEYS]):
            if not self._identity and path not in self._keys and path.is_file():
                try:
                    self._keys[path] = _read(path)
                except Failure:
                    continue  # As ssh does: it may be a public key that names one in the agent.
        return [self._identity] if self._identity else [path for path in usual if path in self._keys]

    def open_keys(self, paths: Sequence[Path]) -> list[asyncssh.SSHKey]:
        return [key for path in paths if (key := self._keys[path])]

    def locked(self, paths: Sequence[Path]) -> list[Path]:
        return [path for path in paths if self._keys[path] is None]

    async def unlock(self, paths: Sequence[Path]) -> None:
        async with self._prompt:
            for path in set(self.locked(paths)) - self._asked:
                self._asked.add(path)
                if passphrase := _passphrase(path):
                    self._keys[path] = _read(path, secrets.register(passphrase))


def _passphrase(path: Path) -> str | None:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return given
    return getpass.getpass(f"Passphrase for {path}: ") if sys.stdin.isatty() else None


def _read(path: Path, passphrase: str | None = None) -> asyncssh.SSHKey | None:
    try:
        return asyncssh.import_private_key(read_bytes(path, limit=MIB), passphrase)
    except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
        if passphrase or "passphrase" in str(error).lower():
            return None
        fix = "Name a private key in OpenSSH or PEM format, not its .pub file."
        message = f"{path} is not a private key: {error}."
        raise Failure(Finding(Stage.INPUT, message, fix, field="ssh.identity", file=str(path))) from None


class KnownHosts:
    """The site's file first. The user's own counts only for hosts that the site's does not list."""

    def __init__(self, path: Path, accept_new: bool) -> None:
        self.path = path
        self._accept_new = accept_new

    def for_host(
        self, name: str, port: int, configured: Sequence[str]
    ) -> tuple[Path | None, asyncssh.SSHKnownHosts]:
        others = [Path(file).expanduser() for file in configured or ["~/.ssh/known_hosts"]]
        for path in (self.path, *others):
            known = _parse(path)
            if any(known.match(name, "", None if port == 22 else port)):
                return path, known
        return None, asyncssh.import_known_hosts("")

    def accept(self, name: str, port: int, key: asyncssh.SSHKey) -> bool:
        """Trust a host that no file lists, if the site asks for that, and remember it."""
        if self._accept_new:
            before = read_text(self.path, limit=64 * MIB).rstrip("\n") + "\n" if self.path.exists() else ""
            host = name if port == 22 else f"[{name}]:{port}"
            files.write(self.path, f"{before}{host} {key.export_public_key().decode()}")
        return self._accept_new


def _parse(path: Path) -> asyncssh.SSHKnownHosts:
    known = asyncssh.import_known_hosts("")
    for line in read_text(path, limit=64 * MIB).split("\n") if path.is_file() else []:
        try:
            known.load(line)
        except ValueError:
            continue  # As ssh does.
    return known
