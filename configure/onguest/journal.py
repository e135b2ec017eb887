"""The guest's journal, with the lines that `journalctl --unit` misses.

journald looks up a sender's unit only when it gets to the line. A program that has ended by then has none.
"""

import json
import time

from .system import run

_NAMING = ("_SYSTEMD_UNIT", "UNIT", "OBJECT_SYSTEMD_UNIT", "COREDUMP_UNIT", "SYSLOG_IDENTIFIER")
_SENDERS = ("--output=json", "--output-fields=_PID,_SYSTEMD_UNIT", "_TRANSPORT=syslog", "_TRANSPORT=journal")


def journals(names: list[str], lines: int, output: str, seconds: float) -> dict[str, str]:
    """For each name, the last lines whose unit or program begins with it. `unattributed` has the unitless."""
    end = time.monotonic() + seconds

    def read(*words: str) -> str:
        done = run(["journalctl", "--no-pager", "--utc", *words], max(1, end - time.monotonic()))
        return done["stdout"] + done["stderr"]

    synced = run(["journalctl", "--sync"], seconds / 3)
    late = f"The last lines may be missing: journalctl --sync: {synced['stderr']}\n" if synced["code"] else ""
    known = [(field, value) for field in _NAMING for value in read(f"--field={field}").splitlines()]
    found = {}
    for name in names:
        matches = [[f"{field}={value}"] for field, value in known if value.lower().startswith(name)]
        if name == "unattributed":  # standard output never is: it brings its unit's name with it
            entries = read(*_SENDERS, f"--lines={lines * 5}").splitlines()
            sent = [json.loads(line) for line in entries if line[:1] + line[-1:] == "{}"]
            senders = {(each["_BOOT_ID"], each.get("_PID")) for each in sent if "_SYSTEMD_UNIT" not in each}
            matches = [[f"_BOOT_ID={boot}", f"_PID={pid}"] for boot, pid in senders]
        # Not --dmesg, which leaves out the boot that crashed.
        first = "_TRANSPORT=kernel" if name == "kernel" else f"_SYSTEMD_UNIT={name}.service"
        others = [word for match in matches for word in ("+", *match)]
        found[name] = read(f"--output={output}", f"--lines={lines}", first, *others) + late
    return found
