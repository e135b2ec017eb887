"""Run roles on many hosts, in one call of Ansible."""

import json
import math
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import ansible_runner

from ...core import files, logs, process
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import redact
from ...core.text import map_leaves
from ...evidence.signing.keys import PASSPHRASE_VARIABLE
from ...evidence.signing.pkcs11_uri import PIN_VARIABLE
from ..machines.common import Problem
from .ssh import KEY_REFUSED, Ssh

PLAYBOOKS = Path(str(resources.files("omnia_guest.rollout") / "playbooks"))
RESULT = "rollout_result"
UNREACHABLE = "SSH failed"
GRACE = 60  # on top of a limit that a host keeps itself, so that its own words arrive
_LARGEST = 700_000  # characters of a task's result; the runner blanks a larger one
# Ansible's words for a fault of a role, or of this machine.
_NOT_THE_HOSTS = re.compile(
    r"is undefined|has no attribute|Error while (resolving|evaluating)|Could not find or access"
    r"|was not found in"
)
KEY_FIX = (
    "Find out why. Put the right key in known_hosts; for a compute node, "
    "`compute resume --new-host-key NODE` takes the one that it shows now."
)


@dataclass(frozen=True)
class Host:
    name: str
    address: str | None  # None: this machine
    variables: Mapping[str, Any] = field(default_factory=dict)  # the role sees them as `rollout`


@dataclass
class Played:
    results: dict[str, dict[str, Any]] = field(default_factory=dict)  # of the hosts that succeeded
    failures: dict[str, str] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)  # of the failed: nothing shows that the fault is theirs

    def problems(self, fix: str) -> list[Problem]:
        return [
            Problem(message=why, fix=KEY_FIX, node=name, pauses=True)
            if KEY_REFUSED in why
            else Problem(message=why, fix=fix, node=name, pauses=name in self.unread)
            for name, why in self.failures.items()
        ]

    def only(self, host: Host, fix: str) -> dict[str, Any]:
        """The result of a host that the whole step depends on."""
        if why := self.failures.get(host.name):
            raise Failure(Finding(Stage.ROLLOUT, f"{host.address or host.name}: {why}", fix))
        return self.results[host.name]


@dataclass(frozen=True)
class Ansible:
    ssh: Ssh
    roles: Sequence[Path]  # the site's, which come before ours
    scratch: Path

    def play(self, role: str, hosts: Sequence[Host], *, seconds: float) -> Played:
        return self.together({role: hosts}, seconds=seconds)[0]

    def together(self, roles: Mapping[str, Sequence[Host]], *, seconds: float) -> list[Played]:
        """Each role on its hosts, in one call: starting Ansible costs more than most steps do.

        A host fails when one of its tasks takes over `seconds`, and the others go on. A host that Ansible
        does not report as finished has failed too.
        """
        hosts: dict[str, tuple[str, Host]] = {}
        for role, theirs in roles.items():
            hosts |= {f"{host.name}_" if host.name in hosts else host.name: (role, host) for host in theirs}
        if not hosts:
            return [Played() for _ in roles]
        waves = -(-len(hosts) // self.ssh.settings.forks)
        limit = int((3 * seconds + 120) * waves)  # for a role that outlasts or lifts its tasks' limits
        with (
            files.scratch(self.scratch) as folder,
            (logs.folder() / "ansible.log").open("a", encoding="utf-8") as log,
            _interruption() as interrupted,
        ):
            folder.chmod(0o700)
            files.write(folder / "hosts.json", json.dumps(self._inventory(hosts, seconds)), mode=0o600)
            listener = _Listener(log)
            ran = ansible_runner.run(
                private_data_dir=str(folder),
                playbook=str(PLAYBOOKS / "plays/step.yml"),
                inventory=str(folder / "hosts.json"),
                envvars=self._environment(),
                event_handler=listener,
                cancel_callback=interrupted.is_set,
                timeout=limit,
                suppress_env_files=True,  # with which the runner drops `settings`
                quiet=True,
            )
        for key in hosts if ran.status in ("timeout", "canceled") else listener.late:
            if address := hosts[key][1].address:
                self.ssh.drop(address)
        if interrupted.is_set():
            raise KeyboardInterrupt
        if not listener.started:
            message = f"Ansible could not start: {listener.errors.strip()[-600:]}"
            fix = "Check the site's roles and Ansible's installation."
            raise Failure(Finding(Stage.ROLLOUT, message, fix))
        silence = (
            f"No result came in {limit} s." if ran.status == "timeout" else "Ansible gave no result for it."
        )
        names = [{key: host.name for key, (its, host) in hosts.items() if its == role} for role in roles]
        return [listener.played(each, silence) for each in names]

    def one(self, role: str, host: Host, *, seconds: float, fix: str) -> dict[str, Any]:
        return self.play(role, [host], seconds=seconds).only(host, fix)

    def _inventory(self, hosts: Mapping[str, tuple[str, Host]], seconds: float) -> dict[str, Any]:
        ssh = self.ssh.settings
        here = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        there = {
            "ansible_user": ssh.user,
            "ansible_become": ssh.user != "root",
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        listed: dict[str, Any] = {}
        for key, (role, host) in hosts.items():
            listed[key] = {"rollout_role": role, "rollout": map_leaves(host.variables, _as_text)}
            listed[key] |= {
                "rollout_seconds": max(1, math.ceil(seconds)),
                **(there if host.address else here),
            }
            if host.address:
                options = _as_text(shlex.join(self.ssh.options_for(host.address)))
                listed[key] |= {"ansible_host": host.address, "ansible_ssh_args": options}
        return {"all": {"hosts": listed}}

    def _environment(self) -> dict[str, str]:
        return {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), process.search_path()]),
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_CONFIG": str(PLAYBOOKS / "ansible.cfg"),
            "ANSIBLE_FORKS": str(self.ssh.settings.forks),
            "ANSIBLE_ROLES_PATH": os.pathsep.join(map(str, [*self.roles, PLAYBOOKS / "roles"])),
            "ANSIBLE_SSH_ARGS": shlex.join(self.ssh.options),
            "MAX_EVENT_RES": str(_LARGEST),
            # ansible-runner adds our own environment, and writes all of it to a file.
            PASSPHRASE_VARIABLE: "",
            PIN_VARIABLE: "",
        }


class _Listener:
    def __init__(self, log: Any) -> None:
        self._log = log
        self._seen = Played()
        self._finished: set[str] = set()
        self._blank: dict[str, str] = {}
        self.late: list[str] = []
        self.started = False
        self.errors = ""

    def __call__(self, event: dict[str, Any]) -> bool:
        kind, data, said = event["event"], event.get("event_data", {}), redact(event.get("stdout", ""))
        host, result = data.get("host"), data.get("res", {})
        self._log.write(f"{said}\n" if said else "")
        if kind == "runner_on_start":
            self.started = True
        elif kind == "runner_on_ok":
            if RESULT in (source := result.get("ansible_facts", {}) | result):
                self._seen.results[host] = source[RESULT]
                self._blank.pop(host, None)
            elif not result:
                self._blank[host] = (
                    f"{data.get('task')}: its result is over {_LARGEST:,} characters, and was lost."
                )
        elif kind == "runner_on_unreachable":
            self._seen.failures[host] = f"{UNREACHABLE}: {_reason(result)}"
        elif kind == "runner_on_failed" and not data.get("ignore_errors"):
            self._seen.failures[host] = f"{data.get('task')}: {_reason(result)}"
            self._seen.unread |= {host} if _NOT_THE_HOSTS.search(self._seen.failures[host]) else set()
            self.late += [host] if "timedout" in result else []
        elif kind == "playbook_on_stats":
            self._finished = set(data["processed"]) - set(data["failures"]) - set(data["dark"])
        elif kind in ("verbose", "error"):
            self.errors += f"{said}\n"
        return False  # events are not kept on disk

    def played(self, names: Mapping[str, str], silence: str) -> Played:
        """`names` gives each host's own name by its name in the inventory."""
        done, seen = self._finished - self._blank.keys(), self._seen
        failures, unread = (
            self._blank | seen.failures,
            (names.keys() - seen.failures.keys() | seen.unread) - done,
        )
        return Played(
            {name: seen.results.get(key, {}) for key, name in names.items() if key in done},
            {name: failures.get(key, silence) for key, name in names.items() if key not in done},
            {name for key, name in names.items() if key in unread},
        )


def _reason(result: Mapping[str, Any]) -> str:
    result = next(
        (item for item in result.get("results", []) if item.get("failed") or item.get("unreachable")), result
    )
    words = " ".join(str(result.get(key) or "") for key in ("msg", "stderr", "module_stderr")).split()
    return redact(" ".join(words).removeprefix("Task failed: "))[-600:]


def _as_text(value: object) -> object:
    """Mark strings, so that Ansible never reads a user's `{{` as a template."""
    return {"__ansible_unsafe": str(value)} if isinstance(value, str | Path) else value


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Turn Ctrl-C into a flag, so that ansible-runner ends its processes before we leave."""
    asked = threading.Event()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    ours = [each for each in numbers if signal.getsignal(each) is signal.default_int_handler]
    ours = ours if threading.current_thread() is threading.main_thread() else []
    for number in ours:
        signal.signal(number, lambda *_: asked.set())
    try:
        yield asked
    finally:
        for number in ours:
            signal.signal(number, signal.default_int_handler)
