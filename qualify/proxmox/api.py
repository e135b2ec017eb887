"""Proxmox's API through proxmoxer: verified TLS, checked replies, tasks, and errors as findings."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

import requests
from proxmoxer import ProxmoxAPI, ResourceException
from pydantic import BaseModel, TypeAdapter, ValidationError

from ...core import network, wait
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from ..lab.provider import fault
from .server import Server, Token

T = TypeVar("T")
REPLY_SECONDS = 120
OUTAGE_SECONDS = 60  # a restart of pveproxy, as at a certificate's renewal, takes a few
TASK_SECONDS = 1800
POLL_SECONDS = 1.0
# From 595 up, the server could not pass the request on to the node.
_PASSING = {502, 503, 504, 595, 596, 597, 598, 599}
_FIXES = {
    401: ("token", "Check the token's id, secret and expiry date."),
    403: ("permissions", "Give that privilege to the token and to its user."),
}

_adapter: Any = cache(TypeAdapter)


class Refused(Failure):
    """The server answered, with an error."""

    def __init__(self, request: str, status: int, reason: str) -> None:
        field, fix = _FIXES.get(status, (None, "Mend what Proxmox names, and run again."))
        message = f"Proxmox refused {request}: {status} {reason}"
        super().__init__(Finding(Stage.PROVIDER, message, fix, field=field))
        self.status, self.reason = status, reason


class Unreachable(Failure):
    """No answer came, so a change may or may not have been made."""


class Task(BaseModel):
    status: str
    exitstatus: str = "unexpected status"  # what Proxmox calls that of a worker that was killed


class Api:
    def __init__(self, server: Server, token: Token, open_tasks: Path | None = None) -> None:
        """Tasks are noted in the folder `open_tasks` until they end, for a clean-up after a kill."""
        self.server, self.node = server, f"nodes/{server.node}"
        self._open_tasks, self._answered = open_tasks, False
        self._root = ProxmoxAPI(
            server.url.removeprefix("https://"),
            user=token.user,
            token_name=token.name,
            token_value=token.secret,
            timeout=REPLY_SECONDS,
        )
        # proxmoxer takes no TLS context, and has no public way to its session.
        self._root._store["session"].mount("https://", network.Adapter(server.ca))

    def get(self, path: str, kind: type[T], /, **query: object) -> T:
        """Only reads are repeated, and only once the server has been seen to exist."""
        outages: list[Unreachable] = []

        def attempt() -> list[object]:
            try:
                return [self.send("GET", path, **query)]
            except Unreachable as outage:
                outages.append(outage)
                return []

        reply = wait.until(attempt, timeout=OUTAGE_SECONDS * self._answered, interval=POLL_SECONDS)
        if not reply:
            raise outages[-1]
        try:
            return cast(T, _adapter(kind).validate_python(reply[0]))
        except ValidationError:
            raise self._stranger(f"GET /{path}") from None

    def send(self, method: str, path: str, /, **values: object) -> Any:
        request = f"{method} /{path}"
        try:
            reply = getattr(self._root(path), method.lower())(**values)
        except ResourceException as error:
            details = error.errors.items() if isinstance(error.errors, dict) else []
            said = [error.content, *(f"{key}: {text}" for key, text in details if isinstance(text, str))]
            reason = redact(" ".join(part.strip() for part in said))
            if error.status_code in _PASSING:
                raise self._unreachable(request, f"{error.status_code} {reason}") from None
            raise Refused(request, error.status_code, reason) from None
        except requests.exceptions.SSLError as error:
            # A connection that is cut in the middle also shows as an error of TLS.
            if "EOF" in str(error):
                raise self._unreachable(request, _cause(error)) from None
            message = f"TLS to {self.server.url} cannot be verified: {_cause(error)}"
            fix = "Name the server's authority in `ca`, and in `url` use a name that its certificate holds."
            raise fault(message, fix, field="ca") from None
        except (requests.RequestException, network.Unavailable) as error:
            raise self._unreachable(request, _cause(error)) from None
        except (KeyError, TypeError):  # JSON, but without Proxmox's envelope
            raise self._stranger(request) from None
        self._answered = True
        return reply

    def do(self, method: str, path: str, /, **values: object) -> None:
        """Make a change, and wait for its task. A change that is done at once names none."""
        task = self.send(method, path, **values)
        if task is None:
            return
        if not isinstance(task, str) or not task.startswith("UPID:"):
            raise self._stranger(f"{method} /{path}")
        note = self._open_tasks and self._open_tasks / quote(task, safe="")
        if note:
            note.touch()
        ended = self.wait_for(task)
        if note:
            note.unlink()
        if not re.fullmatch(r"OK|WARNINGS: \d+", ended):
            message = f"Proxmox did not carry out {method} /{path}: {redact(ended)}"
            raise fault(message, f"Read the log of the task {task}.", field="task")

    def settle(self) -> None:
        """A VM joins the pool, and a file its storage, only as its task ends."""
        for note in self._open_tasks.glob("*") if self._open_tasks else []:
            with suppress(Refused):  # old tasks are forgotten
                self.wait_for(unquote(note.name))
            note.unlink()

    def wait_for(self, task: str) -> str:
        """Its exit status. An upload's task runs on the node that took the request, which its id names."""
        path = f"nodes/{task.split(':')[1]}/tasks/{task}/status"

        def ended() -> Task | None:
            state = self.get(path, Task)
            return None if state.status == "running" else state

        if state := wait.until(ended, timeout=TASK_SECONDS, interval=POLL_SECONDS):
            return state.exitstatus
        message = f"The Proxmox task {task} did not end in {TASK_SECONDS:g} s."
        raise fault(message, "Read its log, and stop it if it hangs.", field="task")

    def _unreachable(self, request: str, cause: str) -> Unreachable:
        message = f"Proxmox at {self.server.url} did not answer {request}: {cause}"
        return Unreachable(
            Finding(Stage.PROVIDER, message, "Check `url`, `node` and the network.", field="url")
        )

    def _stranger(self, request: str) -> Failure:
        message = f"The answer of {self.server.url} to {request} is not that of Proxmox VE 8.4 or 9."
        return fault(message, "Check `url`, and any proxy on the way.", field="url")


def _cause(error: BaseException) -> str:
    """The innermost error says it best: requests wraps it in two more."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return redact(str(error) or type(error).__name__)
