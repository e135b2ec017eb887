"""Read a serial console, and find trouble in it."""

import re

from ...core.secrets import redact
from ...core.text import printable

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P][^\x07\x1b\n]*(?:\x07|\x1b\\)|[@-Z\\-_a-z])|[\r\0]")
# After one of these, waiting for SSH is pointless.
FATAL = {
    "a kernel panic": r"Kernel panic - not syncing",
    "nothing to boot": r"No bootable (?:option or )?device",
    "a Secure Boot refusal": r"Security Violation|Verification failed|bad shim signature",
    "emergency mode": r"You are in emergency mode|Gave up waiting for root|\(initramfs\) ",
}
TROUBLE = FATAL | {
    # A soft lockup says that the host was too busy to run the guest, and nothing about the disk.
    "a kernel fault": r"\bOops[: ]|kernel BUG at|\bBUG: (?!\w+ lockup)|general protection fault",
    "a failed unit": r"\[FAILED\]|\[DEPEND\]|Ordering cycle found",
    "a crashed program": r"segfault at|trap invalid opcode|Traceback \(most recent call last\)",
    "a lack of memory": r"Out of memory: Killed",
    "a disk error": r"EXT4-fs error|I/O error, dev [sv]da",
}


def readable(raw: bytes) -> str:
    return printable(redact(_ESCAPES.sub("", raw.decode(errors="replace"))))


def scan(text: str, patterns: dict[str, str] = TROUBLE) -> list[str]:
    """The first line for each kind of trouble."""
    found = []
    for kind, pattern in patterns.items():
        if match := re.search(pattern, text):
            start = text.rfind("\n", 0, match.start()) + 1
            line = text[start:].partition("\n")[0]
            found.append(f"{kind}: {line.strip()[:200]}")
    return found


def stale_breakpoint(text: str) -> bool:
    """Whether the kernel's first oops is for an int3 that, by its own dump, is not in memory."""
    oops = re.search(r"Oops: (\w+).*?Code: [0-9a-f ]*?(\w\w) <", text, re.DOTALL)
    return bool(oops and oops[1] == "int3" and oops[2] != "cc")
