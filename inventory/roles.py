"""Omnia's functional group names: <role>[_first][_<os>_<major>_<minor>]_<arch>."""

import re
from functools import lru_cache
from typing import NamedTuple

CONTROL_PLANE = "service_kube_control_plane"
WORKER = "service_kube_node"
ROLES = (CONTROL_PLANE, WORKER, "slurm_control_node", "slurm_node", "login_node", "login_compiler_node", "os")
FLEXIBLE = "fg_"
_ARCH = re.compile(r"_(x86_64|aarch64)$")
# After a role of Omnia's own any OS name is plain to see. A flexible group's label could end like one.
_BUILT_IN = re.compile(rf"({'|'.join(ROLES)})(?:_first)?(?:_([a-z]+)(?:_\d+)+)?")
_OTHER = re.compile(r"(.+?)(?:_(rhel|rocky|ubuntu|sles|debian|almalinux)(?:_\d+){1,3})?", re.DOTALL)


class GroupName(NamedTuple):
    role: str
    os: str | None
    arch: str | None

    @property
    def known(self) -> bool:
        return self.role in ROLES or self.role.startswith(FLEXIBLE)


@lru_cache(maxsize=1024)
def parse(functional_group: str) -> GroupName:
    name = functional_group.strip().lower()
    arch = _ARCH.search(name)
    stem = name[: arch.start()] if arch else name
    match = _BUILT_IN.fullmatch(stem) or _OTHER.fullmatch(stem)
    role, system = match.groups() if match else (stem, None)
    return GroupName(role, system, arch[1] if arch else None)
