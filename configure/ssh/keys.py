"""The administrator's private keys, and the host keys that the site trusts."""

import getpass
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import asyncssh

from ...core import files, secrets
from ...core.findings import Failure, Finding, Stage
from ...core.text import MIB, read_bytes, read_text

PASSPHRASE_VARIABLE = "OMNIA_GUEST_SSH_PASSPHRASE"
USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Keyring:
    """A passphrase is asked for only after the agent's keys and the open ones were refused."""

    def __init__(self, identity: Path | None) -> None:
        self._identity = identity
        self._keys: dict[Path, asyncssh.SSHKey | None] = {}  # None while locked
        self._wanted: set[Path] = set()
        self._asked: set[Path] = set()
        if identity:
            self._keys[identity] = _read(identity)

    def candidates(self, configured: Sequence[str], *, jump: bool) -> list[Path]:
        """`configured` is the host's IdentityFile list. The site's key is for its nodes above all."""
        own = [self._identity] if self._identity else []
        others = [Path(name).expanduser() for name in configured or (USUAL_KEYS if jump or not own else ())]
        for path in others:
            if path not in self._keys:
                with suppress(Failure):  # As ssh does: it may be missing, or name a key in the agent.
                    self._keys[path] = _read(path)
        return list(dict.fromkeys([*others, *own] if jump and configured else [*own, *others]))

    def offer(
        self, paths: Sequence[Path], in_agent: Sequence[asyncssh.SSHKeyPair], *, only_named: bool
    ) -> list[asyncssh.SSHKeyPair]:
        """Named keys go first: sshd hangs up after six tries, and an agent may hold more."""
        pairs: list[asyncssh.SSHKeyPair] = []
        for path in paths:
            if key := self._keys.get(path):
                pairs += asyncssh.load_keypairs([key], certlist=_certificates(path))
            else:
                pairs += [each for each in in_agent if each.public_data in _public_halves(path)]
        named = {pair.public_data for pair in pairs}
        return pairs + [each for each in in_agent if not only_named and each.public_data not in named]

    def want_unlocked(self, paths: Sequence[Path]) -> list[Path]:
        """Those of `paths` that are locked. `unlock` will ask for them."""
        locked = [path for path in paths if path in self._keys and self._keys[path] is None]
        self._wanted.update(locked)
        return locked

    @property
    def can_unlock(self) -> bool:
        return bool(
            self._wanted - self._asked and (os.environ.get(PASSPHRASE_VARIABLE) or sys.stdin.isatty())
        )

    def unlock(self) -> None:
        """May block on a person, so no session should be open."""
        for path in sorted(self._wanted - self._asked):
            self._asked.add(path)
            if passphrase := os.environ.get(PASSPHRASE_VARIABLE) or _ask(path):
                self._keys[path] = _read(path, secrets.register(passphrase))


def _ask(path: Path) -> str | None:
    # asyncio's handler would only cancel a task, and leave the prompt waiting.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return getpass.getpass(f"Passphrase for {path}: ")
    except EOFError:
        return None
    finally:
        signal.signal(signal.SIGINT, before)


def _public_halves(path: Path) -> Iterator[bytes]:
    for name in (f"{path}.pub", path):
        with suppress(OSError, asyncssh.KeyImportError):
            yield asyncssh.read_public_key(name).public_data


def _certificates(path: Path) -> list[asyncssh.SSHCertificate]:
    try:
        return [asyncssh.read_certificate(f"{path}-cert.pub")]
    except (OSError, asyncssh.KeyImportError):
        return []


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
