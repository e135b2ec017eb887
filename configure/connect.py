"""Log in to a guest with SSH keys, as OpenSSH would: its configuration, its agent, and jump hosts."""

import asyncio
import errno
import getpass
import re
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.config import ConfigParseError, SSHClientConfig

from ..core.findings import Failure, Finding, Stage
from ..inventory.site import Node, Site
from . import unreachable
from .remote import Remote
from .ssh_keys import Keyring, KnownHosts
from .tuning import Pace

_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?P<host>[^@:\s]+)(?::(?P<port>\d{1,5}))?")


@dataclass(frozen=True)
class _Hop:
    host: str
    user: str | None
    port: int | None
    jump: bool


class _Client(asyncssh.SSHClient):
    """Sees how far a login got, which tells the failures apart."""

    def __init__(self, accept: Callable[[asyncssh.SSHKey], bool]) -> None:
        self._accept = accept
        self.connection: asyncssh.SSHClientConnection | None = None
        self.banner = False

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self.connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        self.banner = self.spoke_ssh()

    def spoke_ssh(self) -> bool:
        return self.banner or bool(self.connection and self.connection.get_extra_info("server_version"))

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._accept(key)


class Connector:
    def __init__(self, site: Site, pace: Pace, stack: AsyncExitStack) -> None:
        self._ssh = site.ssh
        self._pace = pace
        self._stack = stack
        self._keys = Keyring(site.ssh.identity)
        self._known = KnownHosts(site.known_hosts, site.ssh.accept_new_host_keys)
        usual = Path("~/.ssh/config").expanduser()
        self._config = [site.ssh.config] if site.ssh.config else [usual] if usual.is_file() else []

    async def open(self, node: Node) -> Remote:
        target = _Hop(str(node.address), self._ssh.user, self._ssh.port, jump=False)
        jumps = self._ssh.jump or self._settings(target).get("ProxyJump") or ""
        tunnel = None
        for hop in (*map(_jump, filter(None, str(jumps).split(","))), target):
            tunnel = await self._log_in(node.hostname, hop, tunnel)
            self._stack.callback(tunnel.abort)
        assert tunnel
        remote = Remote(node.hostname, tunnel, self._pace)
        self._stack.push_async_callback(remote.close)
        await remote.start()
        return remote

    def _settings(self, hop: _Hop) -> Any:
        try:
            return SSHClientConfig.load(
                None,
                self._config,
                False,
                False,
                False,
                getpass.getuser(),
                hop.user or (),
                hop.host,
                hop.port or (),
            )
        except (OSError, ConfigParseError, UnicodeError) as error:
            fix = "Correct that file, or name another in ssh.config."
            message = f"Cannot use the SSH configuration: {error}"
            raise Failure(Finding(Stage.INPUT, message, fix, field="ssh.config")) from None

    async def _log_in(
        self, node: str, hop: _Hop, tunnel: asyncssh.SSHClientConnection | None
    ) -> asyncssh.SSHClientConnection:
        settings = self._settings(hop)
        host, port = settings.get("Hostname", hop.host), settings.get("Port", 22)
        name = settings.get("HostKeyAlias", host)
        listed_in, known = self._known.for_host(name, port, settings.get("UserKnownHostsFile", []))
        paths = self._keys.candidates(settings.get("IdentityFile", []))
        while True:
            client = _Client(lambda key: not listed_in and self._known.accept(name, port, key))
            keys = self._keys.open_keys(paths)
            try:
                return await self._connect(hop, tunnel, client, known, keys)
            except (OSError, asyncssh.Error, asyncssh.ChannelOpenError) as error:
                reason = _reason(error, client, listed_in is not None)
            if reason == "key-refused":
                await self._keys.unlock(paths)
                if len(self._keys.open_keys(paths)) > len(keys):
                    continue
                reason = "key-locked" if self._keys.locked(paths) else reason
            words = {
                "place": f"{'The jump host ' if hop.jump else ''}{host} port {port}",
                "user": settings.get("User", getpass.getuser()),
                "known": listed_in or self._known.path,
                "locked": ", ".join(map(str, self._keys.locked(paths))),
            }
            raise Failure(unreachable.finding(node, reason, jump=hop.jump, **words))

    async def _connect(
        self,
        hop: _Hop,
        tunnel: asyncssh.SSHClientConnection | None,
        client: _Client,
        known: asyncssh.SSHKnownHosts,
        keys: list[asyncssh.SSHKey],
    ) -> asyncssh.SSHClientConnection:
        async with asyncio.timeout(self._pace.request):
            return await asyncssh.connect(
                hop.host,
                hop.port or (),
                username=hop.user or (),
                config=self._config or None,
                tunnel=tunnel,
                client_factory=lambda: client,
                known_hosts=known,
                client_keys=keys,
                preferred_auth="publickey",
                gss_host=None,
                agent_forwarding=False,
                keepalive_interval=self._pace.lease / 4,
                keepalive_count_max=3,
            )


def _jump(text: str) -> _Hop:
    if not (match := _HOP.fullmatch(text.strip())) or int(match["port"] or 22) > 65535:
        fix = "Write it as [user@]host[:port], with commas between several."
        raise Failure(Finding(Stage.INPUT, f"{text!r} is not a jump host.", fix, field="ssh.jump"))
    return _Hop(match["host"], match["user"], int(match["port"]) if match["port"] else None, jump=True)


def _reason(error: Exception, client: _Client, listed: bool) -> str:
    if isinstance(error, asyncssh.PermissionDenied):
        return "key-refused"
    # A guest with no key of the listed type fails the key exchange instead.
    other_type = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in error.reason
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or other_type:
        return "host-key-changed" if listed else "host-key-unknown"
    if client.spoke_ssh():
        return "timeout" if isinstance(error, TimeoutError) else "key-refused"
    if client.connection:
        return "not-ssh"
    if isinstance(error, asyncssh.ChannelOpenError):  # the jump host tells us what it met
        said = error.reason.lower()
        return next(
            (r for word, r in (("refused", "refused"), ("timed out", "timeout")) if word in said), "route"
        )
    if isinstance(error, socket.gaierror):
        return "name"
    if isinstance(error, TimeoutError):
        return "timeout"
    return "refused" if getattr(error, "errno", None) == errno.ECONNREFUSED else "route"
