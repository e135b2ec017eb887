"""OpenSSH's options for a site, shared by Ansible and by the few direct reads."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ...core import process
from ...core.findings import Stage
from ..settings import Ssh as SshSettings


@dataclass(frozen=True)
class Ssh:
    settings: SshSettings
    sockets: Path  # a private folder with a short path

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

    def argv(self, address: str, *command: str, options: tuple[str, ...] = ()) -> list[str]:
        as_root = [] if self.settings.user == "root" else ["sudo", "-n"]
        login = ["-l", self.settings.user, "--", address]
        return ["ssh", *options, *self.options, *login, shlex.join([*as_root, *command])]

    def run(self, address: str, *command: str, input: str | None = None) -> process.Completed:
        return process.run(
            self.argv(address, *command), stage=Stage.ROLLOUT, timeout=120, input=input, check=False
        )


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("%", "%%"))
