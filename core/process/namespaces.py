"""User namespaces, in which an ordinary user is root over their own files, mounts and network."""

import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path

from .. import process
from ..findings import Failure, Finding, Stage

# Each setting, the value that forbids user namespaces, and one that allows them.
_SETTINGS = {
    "user.max_user_namespaces": ("0", "10000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}
_NOBODY = "65534"  # the highest id in a Debian system
_ALONE = ("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc")


def as_root() -> list[str]:
    """Put before a command: in it the caller is root, and their subordinate ids are the other users."""
    return ["unshare", "--user", "--map-root-user", "--map-auto"] if os.geteuid() else []


def require(*, other_users: bool) -> None:
    """Tries what a build or a lab will do. Only a build has files of `other_users`."""
    enter = as_root() if other_users else [word for word in as_root() if word != "--map-auto"]
    become = ["setpriv", "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"] if other_users else []
    ran = process.run([*enter, *_ALONE, *become, "true"], stage=Stage.PROVIDER, timeout=120, check=False)
    if not ran.returncode:
        return
    seen = _forbidding_settings() | (_missing_ids() if other_users and os.geteuid() else {})
    message = " ".join([f"The host {platform.node()} refuses a namespace ({ran.stderr.strip()}).", *seen])
    unknown = "Allow user, mount and network namespaces; in a container, see docs/hosts.md."
    fix = f"As root, run: {'; '.join(seen.values())}" if seen else unknown
    raise Failure(Finding(Stage.PROVIDER, message, fix, field="user namespaces"))


def _forbidding_settings() -> dict[str, str]:
    seen = {}
    for name, (off, on) in _SETTINGS.items():
        with suppress(OSError):  # each kernel has only some of them
            if Path("/proc/sys", name.replace(".", "/")).read_text().strip() == off:
                seen[f"{name} is {off}."] = f"sysctl -w {name}={on}"
    return seen


def _missing_ids() -> dict[str, str]:
    if not shutil.which("getsubids", path=process.search_path()):
        return {"The package uidmap is missing.": "apt-get install uidmap"}
    seen = {}
    user = process.run(["id", "-un"], stage=Stage.PROVIDER, timeout=60, check=False).stdout.strip()
    for kind, flags in (("subuid", []), ("subgid", ["-g"])):
        ranges = process.run(["getsubids", *flags, user], stage=Stage.PROVIDER, timeout=60, check=False)
        sizes = [int(line.split()[-1]) for line in ranges.stdout.splitlines()]
        if not sizes or sizes[0] <= int(_NOBODY):  # unshare maps the first range only
            fix = f"usermod --add-{kind}s FIRST-LAST {user}, with a free range of 65536 ids"
            seen[f"/etc/{kind} does not give {user} a range of 65536 ids."] = fix
    return seen
