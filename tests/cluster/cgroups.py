"""Child cgroups below our own, one in each hierarchy, so that a node sees only its subtree."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from omnia_guest.core import wait

PREFIX = "omnia-node-"
# A node stands for a VM of two CPUs. By default, all its programs together would weigh as one thread.
WEIGHTS = {"cpu.shares": "2048", "cpu.weight": "200"}


def _own():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for _, point, kind, options, *_ in mounts:
            v1 = kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))
            if v1 or (kind == "cgroup2" and not controllers):
                yield Path(point + path)
                break


def _remove(group):
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()
    return not group.exists()


@contextmanager
def children(name):
    made = []
    try:
        for parent in _own():
            for left in parent.glob(f"{PREFIX}*"):
                if not Path("/proc", left.name.removeprefix(PREFIX).split("-")[0]).exists():
                    _remove(left)  # of a run that was killed
            group = parent / f"{PREFIX}{os.getpid()}-{name}-{os.urandom(8).hex()}"
            group.mkdir()
            made.append(group)
            for setting, weight in WEIGHTS.items():
                if (group / setting).exists():
                    (group / setting).write_text(weight)
            if (parent / "cgroup.clone_children").exists() and (parent / "cpuset.cpus").exists():
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (group / setting).write_text((parent / setting).read_text())
        yield made
    finally:
        for group in made:
            wait.until(lambda group=group: _remove(group), timeout=30, interval=0.1)
