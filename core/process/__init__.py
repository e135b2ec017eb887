"""The one way to run a local program: a clean environment, a deadline, and nothing left running."""

import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..findings import Failure, Finding, Stage
from ..secrets import redact

Argv = Sequence[str | os.PathLike[str]]

# Put before a command so that it dies with us, even after `kill -9`.
TIED = ("setpriv", "--pdeathsig", "KILL")
_INHERITED = (
    *("HOME", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("all_proxy", "ALL_PROXY"),
    *("XDG_CACHE_HOME", "XDG_STATE_HOME", "OMNIA_GUEST_CACHE", "OMNIA_GUEST_STATE"),
)
_TAIL_LINES = 15


@dataclass(frozen=True)
class Completed:
    returncode: int
    stdout: str
    stderr: str


def search_path() -> str:
    """PATH, with the sbin folders that Debian leaves out for ordinary users."""
    return os.pathsep.join([os.environ.get("PATH") or os.defpath, "/usr/sbin", "/sbin"])


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**kept, "PATH": search_path(), "LC_ALL": "C.UTF-8", "TZ": "UTC", **(extra or {})}


@contextmanager
def spawn(
    argv: Argv,
    *,
    stage: Stage,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    grace: float = 10,
    **popen: Any,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program in its own process group, and end the whole group on leaving the block.

    With `log`, the command and its output are appended to that file. `grace` is the time between
    SIGTERM and SIGKILL. Other keywords go to `subprocess.Popen`.
    """
    words = [os.fspath(word) for word in argv]
    with ExitStack() as stack:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL}
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(log.open("ab", buffering=0))
            file.write(f"$ {redact(shlex.join(words))}\n".encode(errors="replace"))
            streams |= {"stdout": file, "stderr": file}
        try:
            child = subprocess.Popen(words, env=environment(env), start_new_session=True, **(streams | popen))
        except (FileNotFoundError, PermissionError) as error:
            message = f"Cannot run {words[0]}: {error.strerror}."
            fix = "Install it; `omnia-release doctor` names the package."
            raise Failure(Finding(stage, message, fix, field=words[0])) from error
        stack.enter_context(child)
        stack.callback(_end_group, child, grace)
        yield child


def run(
    argv: Argv,
    *,
    stage: Stage,
    timeout: float,
    input: str | bytes | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    log: Path | None = None,
    check: bool = True,
    fix: str = "Mend the cause that the program names, and run again.",
) -> Completed:
    """Run a program to its end. Its output is returned, or with `log` goes to that file instead."""
    streams = {} if log else {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if input is not None:
        streams["stdin"] = subprocess.PIPE
    sent = input.encode() if isinstance(input, str) else input
    with spawn(argv, stage=stage, env=env, log=log, cwd=cwd, **streams) as child:
        try:
            output = child.communicate(sent, timeout)
        except subprocess.TimeoutExpired as late:
            said = (late.stderr or b"").decode(errors="replace")
            raise _failure(argv, f"did not finish in {timeout:g} s", said, log, stage, fix) from None
    stdout, stderr = ((data or b"").decode(errors="replace") for data in output)
    if check and child.returncode:
        raise _failure(argv, f"exited with {child.returncode}", stderr or stdout, log, stage, fix)
    return Completed(child.returncode, stdout, stderr)


def tail(log: Path, lines: int = _TAIL_LINES) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 16384))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


def _failure(argv: Argv, what: str, said: str, log: Path | None, stage: Stage, fix: str) -> Failure:
    command = redact(shlex.join(os.fspath(word) for word in argv))  # a secret that is cut has no shape
    shown = command if len(command) <= 120 else f"{command[:117]}..."
    last = tail(log) if log else "\n".join(said.splitlines()[-_TAIL_LINES:])
    message = redact(f"`{shown}` {what}.\n{last}".strip())
    return Failure(Finding(stage, message, fix, file=str(log) if log else None))


def _end_group(child: "subprocess.Popen[bytes]", grace: float) -> None:
    try:
        if child.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(grace)
    finally:
        # Also after a clean exit: the program may have left children behind.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
