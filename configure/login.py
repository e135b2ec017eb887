"""One attempt to log in. How far it got tells the kinds of failure apart."""

import errno
import re
import socket
from collections.abc import Callable, Sequence

import asyncssh

_GREETING_BYTES = 8192
_VERSION = re.compile(rb"^SSH-\d", re.MULTILINE)  # a web server's error quotes ours, within a line
# What sshd says in place of its version when it limits a client.
_THROTTLED = (b"Not allowed at this time", b"Exceeded MaxStartups")


class Login(asyncssh.SSHClient):
    def __init__(
        self, keys: Sequence[asyncssh.SSHKeyPair], accept: Callable[[asyncssh.SSHKey], bool]
    ) -> None:
        self._keys = list(keys)
        self._accept = accept
        self._connected = self._offered = False
        self._greeting = b""

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connected = True
        receive = conn.data_received

        # asyncssh drops what comes before a version line, so another protocol would look like silence.
        def overhear(data: bytes, datatype: asyncssh.DataType = None) -> None:
            self._greeting += data[: _GREETING_BYTES - len(self._greeting)]
            receive(data, datatype)

        vars(conn)["data_received"] = overhear

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._accept(key)

    def public_key_auth_requested(self) -> list[asyncssh.SSHKeyPair]:
        keys, self._keys, self._offered = self._keys, [], True
        return keys

    def reason(self, error: Exception, *, listed: bool) -> str:
        """A key of `unreachable`'s table. `listed` says whether we knew a key for this host."""
        # A guest with no key of the listed type fails the key exchange instead.
        other_type = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in error.reason
        if isinstance(error, asyncssh.HostKeyNotVerifiable) or other_type:
            return "host-key-changed" if listed else "host-key-unknown"
        if self._greeting.startswith(_THROTTLED):
            return "throttled"
        if self._greeting and not _VERSION.search(self._greeting) and not self._offered:
            return "not-ssh"
        if isinstance(error, TimeoutError):
            return "timeout"
        # After too many keys sshd hangs up, instead of denying.
        if isinstance(error, asyncssh.PermissionDenied) or self._offered:
            return "key-refused"
        if self._connected:
            return "hung-up" if self._greeting else "not-ssh"
        if isinstance(error, asyncssh.ChannelOpenError):
            return _beyond_jump_host(error)
        if isinstance(error, socket.gaierror):
            return "name"
        return "refused" if getattr(error, "errno", None) == errno.ECONNREFUSED else "route"


def _beyond_jump_host(error: asyncssh.ChannelOpenError) -> str:
    """The jump host tells us what it met."""
    if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
        return "not-forwarded"
    words = {"refused": "refused", "timed out": "timeout", "name": "name"}
    return next((reason for word, reason in words.items() if word in error.reason.lower()), "route")
