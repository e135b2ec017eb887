"""OpenSSH's options for a site, and through them the journal's copy and lock on each OIM host."""

import os
import select
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ...core import process
from ...core.findings import Failure, Finding, Stage
from ..gateway import agent
from ..planning.settings import Ssh as SshSettings

AFRESH = ("-o", "ControlPath=none")
KEY_REFUSED = "Host key verification failed"


@dataclass(frozen=True)
class Ssh:
    settings: SshSettings
    sockets: Path  # a private folder with a short path
    pinned: dict[str, str] = field(default_factory=dict)  # by address: its known_hosts, in the site's place

    @property
    def options(self) -> list[str]:
        ssh = self.settings
        values = {
            "BatchMode": "yes",
            "ConnectTimeout": 15,
            "ServerAliveInterval": 10,
            "ServerAliveCountMax": 3,
            "Port": ssh.port,
            "IdentityFile": ssh.identity and _quoted(ssh.identity),
            "IdentitiesOnly": ssh.identity and "yes",
            "UserKnownHostsFile": ssh.known_hosts and _quoted(ssh.known_hosts),
            "StrictHostKeyChecking": "yes",
            "ControlMaster": "auto",
            "ControlPersist": "30s",
            "ControlPath": self.sockets / "%C",
        }
        words = ["-F", str(ssh.config)] if ssh.config else []
        return words + [word for key, value in values.items() if value for word in ("-o", f"{key}={value}")]

    def options_for(self, address: str) -> list[str]:
        """OpenSSH takes an option's first value."""
        return [*(knowing(self.sockets / f"{address}.keys") if address in self.pinned else ()), *self.options]

    def pin(self, address: str, keys: str) -> None:
        """Whole or not at all, as ssh may be reading it."""
        (draft := self.sockets / f"{address}.draft").write_text(f"{keys}\n", encoding="utf-8")
        draft.replace(self.sockets / f"{address}.keys")
        self.pinned[address] = keys

    def argv(self, address: str, *command: str, options: tuple[str, ...] = ()) -> list[str]:
        as_root = [] if self.settings.user == "root" else ["sudo", "-n"]
        login = ["-l", self.settings.user, "--", address]
        return ["ssh", *options, *self.options_for(address), *login, shlex.join([*as_root, *command])]

    def run(
        self,
        address: str,
        *command: str,
        input: str | None = None,
        options: tuple[str, ...] = (),
        seconds: float = 120,
    ) -> process.Completed:
        """As with ssh's own failures, the exit code is 255 if the time runs out."""
        argv = self.argv(address, *command, options=options)
        try:
            return process.run(
                argv, stage=Stage.ROLLOUT, timeout=seconds, input=input, env=agent(), check=False
            )
        except Failure as late:
            return process.Completed(255, "", str(late))

    def drop(self, address: str) -> None:
        """End the shared connection, and with it the sessions that hang on it."""
        argv = self.argv(address, options=("-O", "exit"))[:-1]
        process.run(argv, stage=Stage.ROLLOUT, timeout=30, check=False)


def knowing(file: Path) -> tuple[str, ...]:
    """Options with which only this file holds host keys, and ssh adds none of a host's others."""
    values = {"UserKnownHostsFile": _quoted(file), "GlobalKnownHostsFile": os.devnull, "UpdateHostKeys": "no"}
    return tuple(word for key, value in values.items() for word in ("-o", f"{key}={value}"))


def complaint(ran: process.Completed) -> str:
    return _last_line(ran.stderr) or f"it exited with {ran.returncode}"


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("%", "%%"))


_ENTER = 'set -e; umask 077; mkdir -p "$1"; cd "$1"; '
# The lock ends with the connection, or 90 s after a host that lost power last spoke.
_HOLD = "exec 9>lock; flock -w 5 9 || { echo busy; exit; }; echo held; while read -rt 90; do :; done"
_APPEND = '[ "$(stat -c %s journal.jsonl)" = "$2" ]; cat >>journal.jsonl; sync journal.jsonl'
_REPLACE = 'cat >partial; [ "$(stat -c %s partial)" = "$2" ]; sync partial; mv partial journal.jsonl; sync .'


class Replica:
    def __init__(self, ssh: Ssh, address: str, folder: str) -> None:
        self._ssh, self._address, self._folder = ssh, address, folder
        self.where = f"{address}:{folder}/journal.jsonl"
        self.error = ""

    def read(self) -> str | None:
        """None if the host cannot be asked."""
        return self._run('[ ! -e "$1/journal.jsonl" ] || cat "$1/journal.jsonl"')

    def in_use(self) -> bool:
        return bool(self._run('[ ! -e "$1/lock" ] || flock -sn "$1/lock" true || echo busy'))

    def append(self, earlier: str, line: str) -> bool:
        """Only if the copy is as long as `earlier`."""
        return self._run(_ENTER + _APPEND, str(len(earlier.encode())), input=line) is not None

    def replace(self, text: str) -> bool:
        return self._run(_ENTER + _REPLACE, str(len(text.encode())), input=text) is not None

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """False if the host cannot be asked."""
        script = ("bash", "-c", _ENTER + _HOLD, "bash", self._folder)
        argv = self._ssh.argv(self._address, *script, options=AFRESH)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with process.spawn(argv, stage=Stage.ROLLOUT, env=agent(), bufsize=0, **pipes) as child:  # type: ignore[arg-type]
            assert child.stdin and child.stdout and child.stderr
            answer = child.stdout.readline() if select.select([child.stdout], [], [], 60)[0] else None
            if answer == b"busy\n":
                message = f"Another run holds the lock on {self._address}."
                fix = "Wait for it to end, then run again."
                raise Failure(Finding(Stage.ROLLOUT, message, fix, field="lock"))
            if answer == b"":
                self.error = _last_line(child.stderr.read().decode(errors="replace"))
            done = threading.Event()
            threading.Thread(target=_speak, args=(child.stdin, done), daemon=True).start()
            try:
                yield answer == b"held\n"
            finally:
                done.set()

    def _run(self, script: str, *arguments: str, input: str | None = None) -> str | None:
        ran = self._ssh.run(self._address, "sh", "-c", script, "sh", self._folder, *arguments, input=input)
        self.error = _last_line(ran.stderr)
        return None if ran.returncode else ran.stdout


def _speak(pipe: IO[bytes], done: threading.Event) -> None:
    with suppress(OSError, ValueError):
        while not done.wait(20):
            pipe.write(b"\n")


def _last_line(text: str) -> str:
    return "".join(text.strip().splitlines()[-1:])
