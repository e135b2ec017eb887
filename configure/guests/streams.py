"""Move large files to and from a program in a guest, on an SSH channel of their own."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import BinaryIO

import asyncssh

from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from .guest import Guest

_CHUNK = 1 << 20
_BEGIN = "omnia-guest: data"


async def download(guest: Guest, argv: Sequence[str], to: BinaryIO) -> None:
    async with _program(guest, argv) as process:
        while data := await asyncio.wait_for(process.stdout.read(_CHUNK), guest.pace.command):
            to.write(data)


async def upload(guest: Guest, argv: Sequence[str], source: BinaryIO) -> None:
    async with _program(guest, argv) as process:
        try:
            while data := source.read(_CHUNK):
                process.stdin.write(data)
                await asyncio.wait_for(process.stdin.drain(), guest.pace.command)
            process.stdin.write_eof()
        except BrokenPipeError:
            pass  # The program ended early, and its exit status says why.


@asynccontextmanager
async def _program(guest: Guest, argv: Sequence[str]) -> AsyncIterator["asyncssh.SSHClientProcess[bytes]"]:
    # A login script may print before the program does.
    command = shlex.join(["sudo", "-n", "sh", "-c", f'umask 077; echo "{_BEGIN}"; exec "$@"', "sh", *argv])
    try:
        async with asyncio.timeout(guest.pace.request * 3):
            process = await guest.remote.connection.create_process(command, request_pty=False, encoding=None)
            await process.stdout.readuntil(f"{_BEGIN}\n".encode())
        try:
            yield process
            ended = await asyncio.wait_for(process.wait(), guest.pace.command)
        finally:
            process.close()
        if ended.returncode is None:
            raise ConnectionResetError
    except (TimeoutError, ConnectionError, EOFError, asyncssh.Error):
        message = "The connection was lost in the middle of a transfer."
        fix = "Have the VM's owner check it and its network, then run again."
        raise Failure(
            Finding(Stage.REACHABILITY, message, fix, node=guest.hostname, field="connection", found="lost")
        ) from None
    if ended.returncode:
        said = ended.stderr.decode(errors="replace") if isinstance(ended.stderr, bytes) else ""
        message = redact(f"`{shlex.join(argv)}` exited with {ended.returncode}.\n{said[-2000:]}".strip())
        fix = "Check the guest's free disk space, then run again."
        raise Failure(Finding(Stage.CONFIGURATION, message, fix, node=guest.hostname, field="command"))
