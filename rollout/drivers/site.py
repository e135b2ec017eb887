"""A site as the drivers reach it, and the steps that compute nodes and OIM hosts share."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core import network, wait
from ..machines.common import Problem
from ..planning.settings import Health, Settings
from ..update.artifacts import Keep
from ..update.manifest import Change, Side
from .ansible import Ansible, Host, Played
from .ssh import Replica, Ssh

MEND = "Mend the host; ansible.log in the logs has more."


@dataclass(frozen=True)
class Site:
    settings: Settings
    ssh: Ssh
    ansible: Ansible

    def replicas(self) -> list[Replica]:
        oim = self.settings.oim
        return [Replica(self.ssh, host.address, oim.journal_folder) for host in oim.hosts] if oim else []

    def inspect(self, hosts: Sequence[Host]) -> Played:
        return self.inspect_after({}, hosts)[0]

    def inspect_after(
        self, roles: Mapping[str, Sequence[Host]], hosts: Sequence[Host], seconds: float = 0
    ) -> list[Played]:
        """`seconds` is for the other roles."""
        seconds += 2 * self.settings.check_seconds + 120
        return self.ansible.together({**roles, "omnia_rollout_inspect": hosts}, seconds=seconds)

    def checks(self, *health: Health) -> dict[str, Any]:
        """The variables with which `inspect` tries these checks until they pass."""
        dumps = [each.model_dump() for each in health]
        merged = {key: [item for each in dumps for item in each[key]] for key in Health.model_fields}
        return {**merged, "seconds": self.settings.check_seconds}

    def install(self, hosts: Mapping[tuple[str, str], Change], side: Side, keep: Keep) -> list[Problem]:
        """`hosts` is keyed by name and address."""
        listed = []
        for (name, address), change in hosts.items():
            payload = change.towards(side)
            packages = [{"file": keep.path(each), "name": keep.path(each).name} for each in payload.packages]
            listed.append(
                Host(
                    name,
                    address,
                    {
                        "packages": packages,
                        "remove": payload.remove,
                        "restart": change.restart,
                        "seconds": self.settings.step_seconds,
                    },
                )
            )
        return self.ansible.play(
            "omnia_rollout_packages", listed, seconds=self.settings.step_seconds
        ).problems(MEND)

    def omnia_locks(self) -> list[Problem]:
        """Omnia's own upgrade leaves a file while it runs: here, or on an OIM host."""
        paths = self.settings.omnia_locks
        held = [path for path in paths if Path(path).exists()]
        script = 'for path; do [ ! -e "$path" ] || echo "$path"; done'
        for host in self.settings.oim.hosts if self.settings.oim else ():
            found = self.ssh.run(host.address, "sh", "-c", script, "sh", *paths).stdout
            held += [f"{path} on {host.name}" for path in found.splitlines()]
        fix = "Let Omnia's own upgrade or rollback finish, then go on."
        return [Problem(message=f"Omnia's upgrade lock is held: {path}.", fix=fix) for path in held]

    def endpoint_problems(self, seconds: float = 0) -> list[Problem]:
        if not (oim := self.settings.oim):
            return []
        answers: list[object] = []

        def healthy() -> bool:
            try:
                response = network.request("GET", oim.endpoint, ca=oim.ca, timeout=10)
            except OSError as error:
                answers.append(error)
                return False
            answers.append(f"status {response.status_code}")
            return 200 <= response.status_code < 300

        if wait.until(healthy, timeout=seconds):
            return []
        message = f"The OIM's stable endpoint, {oim.endpoint}, is not healthy: {answers[-1]}."
        return [Problem(message=message, fix="Check the active OIM's services, and `oim.ca`.")]


@contextmanager
def reach(settings: Settings) -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="omnia-rollout-", ignore_cleanup_errors=True) as folder:
        ssh = Ssh(settings.ssh, Path(folder))
        yield Site(settings, ssh, Ansible(ssh, settings.roles, Path(folder) / "runs"))


def failed_checks(node: str, facts: Mapping[str, Any], wrong: Sequence[str] = ()) -> list[Problem]:
    said = facts.get("failed", ["The inspecting role gave no result."])
    return [Problem(message=text, fix=MEND, node=node) for text in (*said, *wrong)]


def wrong_versions(found: Mapping[str, str | None], *allowed: Mapping[str, str | None]) -> list[str]:
    """Packages whose version is that of none of `allowed`, in words."""
    return [
        f"{name} is {found.get(name) or 'absent'}, not {allowed[0][name] or 'absent'}"
        for name in allowed[0]
        if name not in found or all(found[name] != each[name] for each in allowed)
    ]
