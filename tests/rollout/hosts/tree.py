"""One Debian 13 tree with Slurm, Pacemaker and PostgreSQL, made from the host's mirrors once and cached."""

import shutil
from pathlib import Path

from omnia_guest.builder import debian
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.builder.store.tree import digest
from omnia_guest.core import files, paths
from omnia_guest.core.findings import Stage

from tests.cluster.nodes import run

FILES = Path(__file__).parent / "files"
PACKAGES = [
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "iproute2", "openssl", "procps", "rpm"),
    *("munge", "slurmctld", "slurmd", "slurm-client"),
    *("pacemaker", "pacemaker-cli-utils", "corosync", "resource-agents"),
    *("postgresql", "python3", "python3-psycopg2", "cloud-init"),
]


def hosts_tree():
    folder = paths.cache_dir() / "rollout-hosts"
    tree = folder / digest([PACKAGES, files.sha256(FILES / "install.sh")])[:16]
    with files.lock(folder / "lock", stage=Stage.PROVIDER, timeout=1800):
        if not tree.exists():
            for old in folder.glob("[0-9a-f]*"):
                shutil.rmtree(old)
            _build(tree)
    return tree


def _build(tree):
    settings = BuildSettings()
    packages = debian.resolve(PACKAGES, debian.mirrors(settings))
    with files.scratch(tree.parent) as debs, files.staged(tree) as root:
        for package, path in zip(packages, debian.fetch(packages, settings), strict=True):
            folder = debs / ("essential" if package.essential else "other")
            folder.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / f"{package.name}.deb")
        private = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"]
        run(*private, FILES / "install.sh", root, debs, timeout=1800)
