"""Why a user who has logged in cannot become root. Only the guest's words are known then."""

import re
from collections.abc import Iterator

from ..facts import Facts
from .rule import Cause, Seen, seen

_RESCUE = "With no login left, have the VM re-created, and take it in with --replace."


def _refusal(name: str, summary: str, fix: str, pattern: str) -> Cause:
    def rule(facts: Facts) -> Iterator[tuple[str | None, Seen]]:
        for each in facts.failed("sudo"):
            if re.search(pattern, each.message):
                yield each.node, seen(each.message.partition(". ")[2], user=facts.user)

    return Cause(name, summary, f"{fix} {_RESCUE}", frozenset({"sudo"}), rule)


SUDO_TERMINAL = _refusal(
    "sudo-needs-terminal",
    "sudo is set to `requiretty`, and omnia-guest uses no terminal.",
    "Log in with `ssh -t`, and as root run "
    "`echo Defaults:{user} '!requiretty' >/etc/sudoers.d/zz-omnia-guest`.",
    "must have a tty",
)
PASSWORD_EXPIRED = _refusal(
    "password-expired",
    "The SSH user's password has expired, which also stops a login by key.",
    "As root in the guest, run `chage --lastday -1 --maxdays -1 {user}`.",
    "(?i)password (has expired|change required|is expired)|change your password",
)
NO_SHELL = _refusal(
    "no-shell",
    "The SSH user has no shell.",
    "As root in the guest, run `usermod --shell /bin/bash {user}`.",
    "account is currently not available",
)
