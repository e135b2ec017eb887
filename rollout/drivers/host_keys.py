"""A diskless node makes a new host key at each boot. Accept one only with a reboot that was ordered."""

import base64
import hashlib
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core import events, process
from ...core.findings import Stage
from ..machines.common import refusal
from ..planning.plan import Member
from .site import Site
from .ssh import AFRESH, KEY_REFUSED, knowing

_BOOT_ID = ("cat", "/proc/sys/kernel/random/boot_id")
# The host is not verified yet, so it is lent nothing.
_ANY_KEY = (
    *("StrictHostKeyChecking=accept-new", "HashKnownHosts=no", "CheckHostIP=no", "ForwardAgent=no"),
    *("ForwardX11=no", "ClearAllForwardings=yes", "GSSAPIDelegateCredentials=no"),
)


@dataclass
class Reboot:
    """One node that was ordered to reboot. `look` until it has `returned`."""

    site: Site
    member: Member
    boot_id: str  # the last that was seen; "" if it did not answer before the order
    returned: bool = False
    key: str = ""  # the one that was accepted, if any
    refused: bool = False  # it shows a key that may not be accepted

    def __post_init__(self) -> None:
        # One that did not answer may come up first, and is rebooted then.
        self.boots = 1 if self.boot_id else 2
        self._strict = is_strict(self.site, self.member.address)

    def look(self) -> None:
        if not self.boots or not (shown := _shown(self.site, self.member.address)):
            return
        key, boot_id = shown
        known = self.site.ssh.run(self.member.address, *_BOOT_ID, options=AFRESH)
        changed = KEY_REFUSED in known.stderr
        self.refused &= bool(known.returncode)
        if changed and (self._strict or boot_id == self.boot_id):
            # It may have booted between our two logins.
            self.refused = self._strict or _shown(self.site, self.member.address) == shown
        elif boot_id != self.boot_id and (changed or boot_id in known.stdout):
            if changed:
                self.key = _accept(self.site, self.member, key)
            self.boot_id, self.returned, self.boots = boot_id, True, self.boots - 1


def pin_accepted(site: Site, members: Iterable[Member], accepted: Mapping[str, str]) -> None:
    for member in (each for each in members if each.hostname in accepted):
        site.ssh.pin(member.address, accepted[member.hostname])


def accept_present(site: Site, member: Member) -> str:
    """On the operator's word."""
    if is_strict(site, member.address):
        fix = "Renew its certificate, or put its key in known_hosts."
        raise refusal(f"{member.hostname} is known by a host CA, or compute.host_keys is fixed.", fix)
    if not (shown := _shown(site, member.address)):
        fix = "Run again once it takes a login."
        raise refusal(f"{member.hostname} cannot be asked for its key.", fix, Stage.ROLLOUT)
    return _accept(site, member, shown[0])


def is_strict(site: Site, address: str) -> bool:
    """If not, the node gets a file of its own from here on, which a running Ansible reads too."""
    if site.settings.compute.host_keys == "fixed":
        return True
    if address not in site.ssh.pinned:
        if re.search(r"^@cert-authority", known := _known(site, address), re.MULTILINE):
            return True
        site.ssh.pin(address, known)
    return False


def _known(site: Site, address: str) -> str:
    """The site's lines for a host, from the files that ssh would read."""
    argv = site.ssh.argv(address, options=("-G",))[:-1]
    lines = process.run(argv, stage=Stage.ROLLOUT, timeout=60).stdout.splitlines()
    config = {key: value for key, _, value in (line.partition(" ") for line in lines)}
    port, host = config["port"], config["hostname"]
    name = config.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
    own = site.settings.ssh.known_hosts
    paths = [
        *([own] if own else config["userknownhostsfile"].split()),
        *config["globalknownhostsfile"].split(),
    ]
    return "".join(
        process.run(
            ["ssh-keygen", "-F", name, "-f", path], stage=Stage.ROLLOUT, timeout=60, check=False
        ).stdout
        for path in (Path(each).expanduser() for each in paths)
    )


def _shown(site: Site, address: str) -> tuple[str, str] | None:
    """The key and the boot id of whatever takes our login at that address, from one connection."""
    with tempfile.NamedTemporaryFile(dir=site.ssh.sockets) as file:
        options = (*AFRESH, *knowing(Path(file.name)), *(word for each in _ANY_KEY for word in ("-o", each)))
        ran = site.ssh.run(address, *_BOOT_ID, options=options, seconds=45)
        key = Path(file.name).read_text(encoding="utf-8").strip()
    return (key, ran.stdout.split()[-1]) if ran.stdout.strip() and not ran.returncode else None


def _accept(site: Site, member: Member, key: str) -> str:
    site.ssh.pin(member.address, key)
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(key.split()[-1])).digest()).decode()
    events.note(f"{member.hostname} has a new host key: SHA256:{digest.rstrip('=')}", node=member.hostname)
    return key
