"""Calls into one guest: the controller's end of `onguest.serve`."""

import asyncio
import itertools
import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.resources import files
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast

import asyncssh

from ...core.findings import Failure, Finding, Owner, Stage
from ...core.process import Completed
from ...core.secrets import redact
from ..onguest import serve, system


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    poll: float = 0.3
    beat: float = 1  # how often we tell a guest that we are still there
    lease: float = 20  # silence after which either side gives the other up
    request: float = 10  # one API request
    probe: float = 2  # one connection between nodes or pods
    command: float = 300  # one program in the guest
    start: float = 240  # a component coming up, or cloud-init finishing
    ready: float = 180  # readiness after a change
    recheck: float = 20  # readiness when nothing was changed
    crash: float = 15  # a container that exits sooner than this has crashed
    crashes: int = 2  # restarts after which that is a loop
    clock_skew: float = 2
    vip_check: int = 1
    doubt: float = 15  # a wait that has lasted this long is a reason to look for a cause, and to look again


_MODULES = ["__init__", "system", "network", "hardware", "host", "kube", "pods", "journal", "maintain"]
_MODULES += ["settings", "hardening", "undo", "condition", "capture", "serve"]
# Reads the modules, each after those it imports, from the first line of standard input.
_LOADER = """\
import json, sys, types
lease, sources = json.loads(sys.stdin.buffer.readline())
for name, source in sources:
    module = sys.modules[name] = types.ModuleType(name)
    module.__package__ = "onguest"
    exec(compile(source, name, "exec"), module.__dict__)
module.main(lease)
"""
_SERVING = "omnia-guest: serving\n"
_NOT_FOUND = ("python3: command not found", "python3: not found")
_P = ParamSpec("_P")
_T = TypeVar("_T")


@dataclass(frozen=True)
class File:
    path: str
    text: str
    mode: int = 0o644


def _sources() -> list[tuple[str, str]]:
    folder = files("omnia_guest.configure.onguest")
    return [
        (f"onguest.{name}".removesuffix(".__init__"), (folder / f"{name}.py").read_text("utf-8"))
        for name in _MODULES
    ]


class Remote:
    """A root process in the guest. It ends, and frees the node's lock, when we leave or fall silent."""

    def __init__(self, node: str, connection: asyncssh.SSHClientConnection, pace: Pace) -> None:
        self.node = node
        self.lost = False
        self.connection = connection
        self.offered: set[bytes] = set()  # the public keys that the login could use
        self._pace = pace
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        command = shlex.join(["sudo", "-n", "python3", "-I", "-S", "-c", _LOADER])
        try:
            async with asyncio.timeout(self._pace.request * 3):
                self._process: asyncssh.SSHClientProcess[str] = await self.connection.create_process(
                    command, request_pty=False, errors="replace"
                )
                with suppress(BrokenPipeError):  # sudo may have refused already
                    self._send([self._pace.lease, _sources()])
                said = ""  # a login script may print before us
                while (line := await self._process.stdout.readline()) != _SERVING:
                    said = line or said
                    if not line:
                        raise Failure(self._not_started(await self._process.stderr.read(2000) or said))
        except (TimeoutError, OSError, asyncssh.Error):
            raise Failure(self._cut_off()) from None
        self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._beat())]

    async def close(self) -> None:
        """End the guest's process, and wait for that, so that its lock is free for the next run."""
        for task in self._tasks:
            task.cancel()
        if self._tasks and not self.lost:
            with suppress(OSError, TimeoutError):
                self._process.stdin.write_eof()
                await asyncio.wait_for(self._process.wait_closed(), 5)
        self._tasks = []

    async def call(self, function: Callable[_P, _T], /, *values: _P.args, **named: _P.kwargs) -> _T:
        """Run one of `serve.CALLS`; its name will do. An argument `seconds` extends our deadline."""
        call = getattr(function, "__name__", str(function))
        arguments: dict[str, Any] = signature(function).bind(*values, **named).arguments if values else named
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            if self.lost:
                raise BrokenPipeError
            self._send({"id": number, "call": call, "arguments": arguments})
            async with asyncio.timeout(arguments.get("seconds", 0) + self._pace.lease + self._pace.request):
                reply = await answer
        except (TimeoutError, OSError):
            self.lost = True
            raise Failure(self._cut_off()) from None
        finally:
            del self._waiting[number]
        if "error" in reply:
            message = redact(f"`{call}` failed in the guest: {reply['error']}")
            fix = "Mend what those words name, and run again. The guest's journal may say more."
            raise Failure(Finding(Stage.CONFIGURATION, message, fix, node=self.node, field=call))
        return cast(_T, reply["result"])

    async def run(
        self, *argv: str, stdin: str = "", seconds: float | None = None, check: bool = True
    ) -> Completed:
        """Run a program as root, with no shell. Secrets go in `stdin` or a file, never in `argv`."""
        result = await self.call(system.run, list(argv), seconds or self._pace.command, stdin)
        if check:
            self._check(shlex.join(argv), result)
        return Completed(result["code"], result["stdout"], result["stderr"])

    async def read(self, *paths: str) -> dict[str, str | None]:
        return await self.call(system.read_many, list(paths))

    async def write(self, file: File) -> None:
        await self.call(system.write, file.path, file.text, file.mode)

    async def installed(self, name: str, wanted: Sequence[File]) -> bool:
        return await self.call(system.installed, name, [asdict(file) for file in wanted])

    async def install(self, name: str, wanted: Sequence[File], then: Sequence[Sequence[str]]) -> None:
        result = await self.call(system.install, name, [asdict(f) for f in wanted], then, self._pace.command)
        self._check("; ".join(shlex.join(argv) for argv in then), result)

    def _check(self, command: str, result: system.Exit) -> None:
        if result["code"]:
            said = "\n".join((result["stderr"] or result["stdout"]).splitlines()[-15:])
            message = redact(f"`{command}` exited with {result['code']}.\n{said}".strip())
            fix = "Mend the cause that it names and run again, which resumes here."
            raise Failure(Finding(Stage.CONFIGURATION, message, fix, node=self.node, field="command"))

    def _send(self, message: object) -> None:
        self._process.stdin.write(json.dumps(message) + "\n")

    async def _listen(self) -> None:
        pending = ""
        with suppress(OSError, asyncssh.Error):
            while data := await self._process.stdout.read(1 << 20):
                *lines, pending = (pending + data).split("\n")
                for reply in map(json.loads, lines):
                    if (answer := self._waiting.get(reply["id"])) and not answer.done():
                        answer.set_result(reply)
        self.lost = True
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(BrokenPipeError())

    async def _beat(self) -> None:
        with suppress(Failure):
            while True:
                await asyncio.sleep(self._pace.beat)
                await self.call(serve.beat)

    def _cut_off(self) -> Finding:
        message = "The guest stopped answering in the middle of the SSH session."
        fix = "Have its owner check the VM and its network. Then run again, which resumes."
        return Finding(Stage.REACHABILITY, message, fix, node=self.node, field="connection", found="lost")

    def _not_started(self, said: str) -> Finding:
        if any(words in said for words in _NOT_FOUND):
            message = "The guest has no python3, so it was not made from an omnia-guest disk."
            fix = "Create the VM from the release's disk."
            return Finding(Stage.PROFILE, message, fix, node=self.node, field="build_id")
        return Finding(
            Stage.REACHABILITY,
            f"The SSH user could not become root. The guest said: {said.strip()[-500:] or 'nothing'}",
            "Log in as the user that the seed made, or give this user sudo with NOPASSWD.",
            node=self.node,
            field="sudo",
            found="no-sudo",
            owner=Owner.CLUSTER_ADMINISTRATOR,
        )
