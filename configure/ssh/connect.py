"""Log in to a guest with SSH keys, as OpenSSH would: its configuration, its agent, and jump hosts."""

import asyncio
import base64
import getpass
import os
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import asyncssh
from asyncssh.config import ConfigParseError, SSHClientConfig

from ...core.findings import Failure, Finding, Stage
from ...core.secrets import MASK
from ...inventory.site import Node, Site
from .keys import Keyring, KnownHosts
from .login import Login, why_unreachable
from .remote import Pace, Remote

_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?(?P<host>[^@:\s]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>\d{1,5}))?"
)
MOST_JUMPS = 8


@dataclass(frozen=True)
class _Hop:
    host: str
    user: str | None
    port: int | None
    jump: bool


class Connector:
    def __init__(self, site: Site, pace: Pace) -> None:
        self._ssh = site.ssh
        self._pace = pace
        self.keys = Keyring(site.ssh.identity)
        self._known = KnownHosts(site.known_hosts, site.ssh.accept_new_host_keys)
        usual = Path("~/.ssh/config").expanduser()
        self._config = [site.ssh.config] if site.ssh.config else [usual] if usual.is_file() else []

    async def open(self, node: Node, stack: AsyncExitStack, only: Collection[bytes] | None = None) -> Remote:
        """The session ends with `stack`. With `only`, the node is offered no other key."""
        tunnel, offered = None, set[bytes]()
        for hop in self._route(node):
            tunnel, offered = await self._log_in(node.hostname, hop, tunnel, None if hop.jump else only)
            stack.callback(tunnel.abort)
        assert tunnel
        remote = Remote(node.hostname, tunnel, self._pace)
        remote.offered = offered
        stack.push_async_callback(remote.close)
        await remote.start()
        return remote

    def _route(self, node: Node) -> list[_Hop]:
        # A `Host` block under the node's name counts if it leads to the node's address.
        target = _Hop(node.hostname, self._ssh.user, self._ssh.port, jump=False)
        if self._settings(target).get("Hostname") != str(node.address):
            target = replace(target, host=str(node.address))
        route = [target]
        jumps = self._ssh.jump or self._settings(target).get("ProxyJump")
        while jumps:
            route[:0] = map(_jump, jumps.split(","))
            if len(route) > MOST_JUMPS + 1:
                message = f"The way to {node.hostname} has over {MOST_JUMPS} jump hosts, or goes in a circle."
                fix = "Correct ProxyJump in the SSH configuration."
                raise Failure(Finding(Stage.INPUT, message, fix, field="ssh.jump"))
            further = self._settings(route[0]).get("ProxyJump")
            jumps = further if further != jumps else None  # `Host *` also matches the jump host
        return route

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
            raise _bad_config(error) from None

    async def _log_in(
        self,
        node: str,
        hop: _Hop,
        tunnel: asyncssh.SSHClientConnection | None,
        only: Collection[bytes] | None,
    ) -> tuple[asyncssh.SSHClientConnection, set[bytes]]:
        settings = self._settings(hop)
        host, port = settings.get("Hostname", hop.host), settings.get("Port", 22)
        name = settings.get("HostKeyAlias", host)
        listed_in, known = self._known.for_host(name, port, settings.get("UserKnownHostsFile", []))
        paths = self.keys.candidates(settings.get("IdentityFile", []), jump=hop.jump)
        async with _agent_keys(settings.get("IdentityAgent", "SSH_AUTH_SOCK"), self._pace) as in_agent:
            keys = self.keys.offer(paths, in_agent, only_named=settings.get("IdentitiesOnly", False))
            keys = [key for key in keys if only is None or _listed_as(key) in only]
            # sshd just hangs up if it has no host key of a type that we know. Asked for any, it shows one.
            for key_types in ((), "default"):
                login = Login(keys, lambda key: not listed_in and self._known.accept(name, port, key))
                try:
                    connection = await self._connect(hop, tunnel, login, known, key_types)
                    return connection, set(map(_listed_as, keys))
                except (OSError, asyncssh.Error, asyncssh.ChannelOpenError) as error:
                    reason, said = login.reason(error, listed=listed_in is not None), str(error)
                except ValueError as error:
                    raise _bad_config(error) from None
                if reason != "hung-up":
                    break
        locked = self.keys.want_unlocked(paths) if reason == "key-refused" else []
        words = {
            "place": f"{host} port {port}{' (the jump host)' if hop.jump else ''}",
            "user": re.sub(":.+", f":{MASK}", settings.get("User", getpass.getuser())),  # USER:PASSWORD
            "known": listed_in or self._known.path,
            "locked": ", ".join(map(str, locked)),
            "said": said,
        }
        raise Failure(why_unreachable(node, "key-locked" if locked else reason, jump=hop.jump, **words))

    async def _connect(
        self,
        hop: _Hop,
        tunnel: asyncssh.SSHClientConnection | None,
        login: Login,
        known: asyncssh.SSHKnownHosts,
        key_types: Sequence[str],
    ) -> asyncssh.SSHClientConnection:
        async with asyncio.timeout(self._pace.request):
            return await asyncssh.connect(
                hop.host,
                hop.port or (),
                username=hop.user or (),
                config=self._config or None,
                tunnel=tunnel,
                client_factory=lambda: login,
                known_hosts=known,
                server_host_key_algs=key_types,
                client_keys=None,  # `login` offers them
                preferred_auth="publickey",
                gss_host=None,
                agent_forwarding=False,
                keepalive_interval=self._pace.lease / 4,
                keepalive_count_max=3,
            )


def _listed_as(key: asyncssh.SSHKeyPair) -> bytes:
    """The key that an authorized_keys file must hold for it: for a certificate, its authority's."""
    if not key.has_cert:
        return key.public_data
    line = f"{key.get_algorithm()} {base64.b64encode(key.public_data).decode()}"
    certificate = asyncssh.import_certificate(line)
    return cast(bytes, getattr(certificate, "signing_key", certificate.key).public_data)


@asynccontextmanager
async def _agent_keys(setting: str | None, pace: Pace) -> AsyncIterator[Sequence[asyncssh.SSHKeyPair]]:
    """`setting` is IdentityAgent. As for ssh, an agent that is gone holds no keys."""
    path = setting or ""
    if path == "SSH_AUTH_SOCK" or path.startswith("$"):
        path = os.environ.get(path.removeprefix("$"), "")
    agent = asyncssh.SSHAgentClient(str(Path(path).expanduser()))
    keys: Sequence[asyncssh.SSHKeyPair] = []
    try:
        with suppress(OSError, ValueError):
            keys = await asyncio.wait_for(agent.get_keys(), pace.request) if path else []
        yield keys
    finally:
        agent.close()


def _bad_config(error: Exception) -> Failure:
    fix = "Correct that file, or name another in ssh.config."
    message = f"Cannot use the SSH configuration: {error}"
    return Failure(Finding(Stage.INPUT, message, fix, field="ssh.config"))


def _jump(text: str) -> _Hop:
    if not (match := _HOP.fullmatch(text.strip())) or int(match["port"] or 22) > 65535:
        fix = "Write it as [user@]host[:port], with commas between several."
        raise Failure(Finding(Stage.INPUT, f"{text!r} is not a jump host.", fix, field="ssh.jump"))
    return _Hop(
        match["host"].strip("[]"), match["user"], int(match["port"]) if match["port"] else None, jump=True
    )
