"""A site as the drivers reach it, and the steps that compute nodes and OIM hosts share."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core import network, process, wait
from ...core.findings import Stage
from ..gateway import Denied, Gateway
from ..machines.common import Problem
from ..planning.settings import Health, OimHost, Settings
from ..update.artifacts import Keep
from ..update.manifest import Change, Side
from .ansible import GRACE, Ansible, Host, Played
from .ssh import Replica, Ssh, complaint

MEND = "Mend the host; ansible.log in the logs has more."
OIM_FIX = "Mend that host. If it is gone for good, go on with --without-oim NAME."
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# `test -e` says no also when it cannot tell, as on a stale mount.
_EXISTING = """\
for path; do
    said=$(LC_ALL=C stat -- "$path" 2>&1) && echo "$path" && continue
    case $said in *"No such file or directory" | *"Not a directory") ;; *) echo "$said" >&2; exit 1 ;; esac
done"""


@dataclass(frozen=True)
class Site:
    settings: Settings
    ssh: Ssh
    ansible: Ansible

    @cached_property
    def own_host(self) -> OimHost | None:
        """The OIM host that we run on. A container there, such as Omnia's own, has its host's boot id."""
        own, oim = _BOOT_ID.read_text(encoding="utf-8").strip(), self.settings.oim
        hosts = oim.hosts if oim else []
        return next(
            (each for each in hosts if own in self.ssh.run(each.address, "cat", str(_BOOT_ID)).stdout), None
        )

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
            "omnia_rollout_packages", listed, seconds=self.settings.step_seconds + GRACE
        ).problems(MEND)

    def omnia_locks(self) -> list[Problem]:
        """Omnia's own upgrade leaves a file while it runs: here, or on an OIM host."""
        paths, problems = self.settings.omnia_locks, []
        look = ("sh", "-c", _EXISTING, "sh", *paths)
        found = {"this machine": process.run(look, stage=Stage.ROLLOUT, timeout=120, check=False)}
        for host in self.settings.oim.hosts if self.settings.oim and paths else ():
            found[host.name] = self.ssh.run(host.address, *look)
        for where, ran in found.items():
            fix = "Let Omnia's own upgrade or rollback finish, then go on."
            for path in (line for line in ran.stdout.splitlines() if line in paths):
                problems.append(Problem(message=f"Omnia's upgrade lock is held: {path} on {where}.", fix=fix))
            if ran.returncode:
                message = f"Omnia's upgrade lock cannot be read on {where}: {complaint(ran)}"
                fix = "Check `omnia_locks`, or run as root." if where == "this machine" else OIM_FIX
                problems.append(Problem(message=message, fix=fix))
        return problems

    def endpoint_problems(self, seconds: float = 0) -> list[Problem]:
        """OpenCHAMI's token goes with the request only if it is for the same host."""
        if not (oim := self.settings.oim):
            return []
        place = (oim.endpoint.scheme, oim.endpoint.host)
        same = next(
            (each for each in self.settings.openchami if (each.url.scheme, each.url.host) == place), None
        )
        gateway = Gateway(oim.ca, same.token_file, same.token_command) if same else Gateway(oim.ca)
        errors: list[network.Unavailable] = []

        def healthy() -> bool:
            try:
                gateway.ask("GET", oim.endpoint, seconds=15)
            except network.Unavailable as error:
                errors.append(error)
                return False
            return True

        if wait.until(healthy, timeout=seconds, interval=1):
            return []
        if isinstance(errors[-1], Denied):
            message = f"The OIM's stable endpoint, {oim.endpoint}, does not let us ask: {errors[-1]}."
            fix = "Under `openchami`, give that host a `token_file` that is in date, or a `token_command`."
            return [Problem(message=message, fix=fix, pauses=True)]
        message = f"The OIM's stable endpoint, {oim.endpoint}, is not healthy: {errors[-1]}."
        return [Problem(message=message, fix="Check the active OIM's services, and `oim.ca`.")]


@contextmanager
def reach(settings: Settings) -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="omnia-rollout-", ignore_cleanup_errors=True) as folder:
        ssh = Ssh(settings.ssh, Path(folder))
        yield Site(settings, ssh, Ansible(ssh, settings.roles, Path(folder) / "runs"))


def failed_checks(node: str, facts: Mapping[str, Any], wrong: Sequence[str] = ()) -> list[Problem]:
    if "failed" not in facts:
        message = "The inspecting role gave no result."
        return [
            Problem(message=message, fix="Check the site's omnia_rollout_inspect.", node=node, pauses=True)
        ]
    return [Problem(message=text, fix=MEND, node=node) for text in (*facts["failed"], *wrong)]


def wrong_versions(found: Mapping[str, str | None], *allowed: Mapping[str, str | None]) -> list[str]:
    """Packages whose version is that of none of `allowed`, in words."""
    return [
        f"{name} is {found.get(name) or 'absent'}, not {allowed[0][name] or 'absent'}"
        for name in allowed[0]
        if name not in found or all(found[name] != each[name] for each in allowed)
    ]
