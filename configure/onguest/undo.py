"""Make a change that undoes itself unless it is confirmed, even if the controller or the power is gone."""

import fcntl
import shlex
import shutil
from pathlib import Path

from .system import STATE, Exit, run, write

UNDO = STATE / "undo"
PENDING = UNDO / "pending"
_UNIT = "omnia-guest-undo.service"
_AT_BOOT = Path("/etc/systemd/system/multi-user.target.wants", _UNIT)
_SERVICE = f"""\
[Unit]
Description=Undo a change that omnia-guest did not confirm
ConditionPathExists={PENDING}/restore

[Service]
ExecStart=/bin/sh -c 'xargs sleep <{PENDING}/delay && exec sh {PENDING}/restore'
"""
# The lock decides between this and a confirmation that comes at the same moment.
_RESTORE = """\
exec 9>{undo}/lock
flock 9
cd {pending} || exit 0
{files}
# With no -e, so that as much as can be is put back to use.
(
{activate}
) 9>&-
code=$?
rm -rf {pending} {at_boot}
exit $code
"""


def begin_change(paths: list[str], activate: str, delay: float) -> None:
    """Keep these files as they are. After `delay` seconds they are put back, and `activate` is run."""
    draft, lines = UNDO / "draft", []
    shutil.rmtree(draft, ignore_errors=True)
    UNDO.mkdir(0o700, parents=True, exist_ok=True)
    draft.mkdir()
    for path in map(Path, paths):
        beside = shlex.quote(str(path.with_name(f".{path.name}.draft")))
        if path.exists():
            _must(["cp", "--archive", "--parents", str(path), str(draft)])
            lines.append(f"cp -a {shlex.quote(f'.{path}')} {beside} && mv {beside} {shlex.quote(str(path))}")
        else:
            lines.append(shlex.join(["rm", "-f", str(path)]))
    words = {"undo": UNDO, "pending": PENDING, "at_boot": _AT_BOOT}
    write(
        str(draft / "restore"),
        _RESTORE.format(
            files="\n".join(f"{line} || exit" for line in lines), activate=activate or ":", **words
        ),
    )
    write(f"/etc/systemd/system/{_UNIT}", _SERVICE, 0o644)
    _AT_BOOT.unlink(missing_ok=True)
    _AT_BOOT.symlink_to(f"../{_UNIT}")
    write(str(draft / "delay"), f"{delay:g}\n")
    _must(["sync", "--file-system", str(draft)])
    draft.rename(PENDING)
    _must(["systemctl", "restart", _UNIT])


def postpone_undo(delay: float) -> None:
    with (UNDO / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if PENDING.exists():
            write(str(PENDING / "delay"), f"{delay:g}\n")
            _must(["systemctl", "restart", _UNIT])


def confirm_change() -> bool:
    """False if it was undone already. What the change replaced stays in `previous` until the next one."""
    with (UNDO / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not PENDING.exists():
            return False
        shutil.rmtree(UNDO / "previous", ignore_errors=True)
        PENDING.rename(UNDO / "previous")
        _AT_BOOT.unlink(missing_ok=True)
        _must(["sync", "--file-system", str(UNDO)])
        _must(["systemctl", "stop", _UNIT])
    return True


def change_pending() -> bool:
    return PENDING.exists()


def undo_change(seconds: float) -> Exit:
    done = run(["sh", str(PENDING / "restore")] if PENDING.exists() else ["true"], seconds)
    run(["systemctl", "stop", _UNIT], seconds)
    return done


def _must(argv: list[str]) -> None:
    if (done := run(argv, 300))["code"]:
        raise OSError(f"{shlex.join(argv)}: {done['stderr'].strip()}")
