"""One attempt to log in. How far it got tells why a guest cannot be reached, and whose job that is."""

import errno
import re
import socket
from collections.abc import Callable, Sequence

import asyncssh

from ...core.findings import Finding, Owner, Stage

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


_SILENCE = (
    "Have the VM's owner check that it runs and is on the admin network, and look at its console. "
    "These profile mistakes also look like silence: BIOS firmware instead of UEFI, a NIC model other than "
    "virtio, a CPU model below x86-64-v2, and no seed attached. `omnia-guest check-vm` finds them in the "
    "VM's definition. If a member is gone for good, take it out of the site and run "
    "`omnia-guest configure --remove NODE`."
)
_ADMINISTRATOR = Owner.CLUSTER_ADMINISTRATOR
# By reason: the message, the fix, and the owner when it is not the virtualization owner.
_REASONS: dict[str, tuple[str, str, Owner | None]] = {
    "name": ("The name of {place} does not resolve.", "Correct the name, or its DNS record.", None),
    "route": ("There is no route to {place}, or nothing on its network answers for it.", _SILENCE, None),
    "timeout": ("{place} did not answer in time.", _SILENCE, None),
    "refused": (
        "{place} refused the connection.",
        "The address is alive, but sshd is not listening. Wait if the VM is still booting. Otherwise have "
        "its owner check that it has its seed, and that the address is really this VM's.",
        None,
    ),
    "not-ssh": (
        "{place} took the connection, but does not speak SSH.",
        "Check the port, and have the VM's owner check what holds this address.",
        None,
    ),
    "hung-up": (
        "{place} speaks SSH, but ended the session before the login: {said}.",
        "Have the VM's owner read sshd's log, and check that the guest has its own seed. "
        "If no algorithm matched, check Ciphers and its like in the SSH configuration.",
        None,
    ),
    "throttled": (
        "{place} turns this machine away for now, as sshd does after failed or too many logins.",
        "Wait a minute, check ssh.user and the key, and run again.",
        _ADMINISTRATOR,
    ),
    "not-forwarded": (
        "The jump host does not forward connections to {place}.",
        "Have it allow that (AllowTcpForwarding, PermitOpen), or use another.",
        _ADMINISTRATOR,
    ),
    "host-key-changed": (
        "{place} showed a host key other than the one in {known}.",
        "Have the VM's owner check that it has its own seed and that nothing else holds the address. "
        "Only if you know that the key changed, replace its line in that file.",
        None,
    ),
    "host-key-unknown": (
        "{known} has no host key for {place}.",
        "Use the known_hosts that `omnia-guest seed` wrote (ssh.known_hosts), or trust on first use with "
        "ssh.accept_new_host_keys.",
        _ADMINISTRATOR,
    ),
    "key-refused": (
        "{place} accepted no key for the user {user}.",
        "Check ssh.user, and that ssh.identity or ssh-agent holds a key that is in the node's seed.",
        _ADMINISTRATOR,
    ),
    "key-locked": (
        "{place} accepted no key for the user {user}, and {locked} could not be unlocked.",
        "Add the key to ssh-agent, run from a terminal, or set OMNIA_GUEST_SSH_PASSPHRASE to its passphrase.",
        _ADMINISTRATOR,
    ),
}


def why_unreachable(node: str, reason: str, *, jump: bool, **words: object) -> Finding:
    message, fix, owner = _REASONS[reason]
    if jump and owner is None:
        fix, owner = "Check ssh.jump, or ProxyJump in the SSH configuration, and that host.", _ADMINISTRATOR
    return Finding(
        Stage.REACHABILITY,
        message.format(**words),
        fix,
        node=node,
        field="ssh.jump" if jump else "ssh",
        expected="reachable",
        found=reason,
        owner=owner,
    )
