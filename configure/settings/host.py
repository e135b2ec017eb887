"""A node's name, name servers, time servers and share."""

import re
import shlex
from pathlib import PurePosixPath

from ...core.findings import Stage
from ...inventory import networkd
from ...inventory.networkd import HEADER
from ..guests.guest import Guest
from ..guests.run import Run
from ..onguest.host import host
from ..onguest.settings import time_servers
from ..ssh.remote import File
from . import links
from .part import Edit, Part, Reading, Target, by_path, of_files

_SHARE = "omnia-guest-share.service"
_SHARE_UNIT = f"/etc/systemd/system/{_SHARE}"
# It stops by the unit that systemd has loaded, which names the earlier mount point.
_REMOUNT = f"""\
systemctl stop {_SHARE} || :
rm -f /etc/systemd/system/multi-user.target.wants/{_SHARE}
systemctl daemon-reload
[ ! -e {_SHARE_UNIT} ] || systemctl enable --no-reload --now {_SHARE}
"""


async def _hostname(target: Target) -> Reading:
    name, there = target.guest.hostname, await target.guest.remote.read("/etc/hosts")
    had = (await target.guest.remote.call(host))["hostname"].partition(".")[0].lower()
    hosts = re.sub(r"(?m)^(127\.0\.1\.1\s.*)$", lambda _: f"127.0.1.1 {name}", there["/etc/hosts"] or "")
    files = by_path(
        File("/etc/hostname", f"{name}\n"),
        File("/etc/hosts", hosts),
        File("/etc/cloud/cloud.cfg.d/90-omnia-guest.cfg", f"{HEADER}preserve_hostname: true\n"),
    )
    edit = Edit(files, "hostname --file /etc/hostname")
    return Reading({"nodes.hostname": had}, {"nodes.hostname": name}, lambda: edit)


async def _resolver(target: Target) -> Reading:
    state, admin, _ = await links.observe(target.guest)
    site = target.run.site.network
    new = {
        "network.dns": list(dict.fromkeys(map(str, site.dns))),
        "network.search": list(dict.fromkeys(site.search)),
    }
    old = {}
    for (key, wanted), own, seen in zip(
        new.items(), state.resolver(admin), (state.dns, state.search), strict=True
    ):
        old[key] = [each for each in seen if each in own or each in wanted]  # DHCP may give one of them too
    goal = [(new if key in target.managed else old)[key] for key in new]
    texts, activate = networkd.resolver(*goal), "systemctl restart systemd-resolved"
    again = activate
    if admin.file:  # the seed gave its name servers to the link
        drop_in = f"/etc/systemd/network/{PurePosixPath(admin.file).name}.d/50-omnia-guest.conf"
        texts[drop_in] = f"{HEADER}[Network]\nDNS=\nDomains=\n"
        activate += _on_link(admin.name, admin.leased_dns, [])
        again += _on_link(admin.name, admin.dns, admin.search)
    edit = Edit(by_path(*(File(path, text) for path, text in texts.items())), activate, again)
    return Reading(old, new, lambda: edit)


def _on_link(link: str, dns: list[str], search: list[str]) -> str:
    """Reloading networkd would do it too, and take the VIP off the link."""
    calls = (("dns", dns), ("domain", search))
    return "".join(f"\n{shlex.join(['resolvectl', verb, link, *(values or [''])])}" for verb, values in calls)


async def _time(target: Target) -> Reading:
    servers = target.run.site.network.ntp
    # After cloud-init's file, whose servers the empty value drops.
    file = File(
        "/etc/systemd/timesyncd.conf.d/omnia-guest.conf", f"{HEADER}[Time]\nNTP=\nNTP={' '.join(servers)}\n"
    )
    edit = Edit(by_path(file), "systemctl try-restart systemd-timesyncd")
    old = await target.guest.remote.call(time_servers)
    return Reading({"network.ntp": old}, {"network.ntp": servers}, lambda: edit)


async def _share(target: Target) -> Reading:
    """Not in fstab: nothing waits for this service, and it tries again until the server answers."""
    units = []
    if share := target.run.site.omnia.share:
        unit = f"""\
{HEADER}[Unit]
Description=Omnia's Kubernetes share
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=mount --mkdir --types nfs --options {share.options},retry=0 {share.source} {share.mount_point}
ExecStop=-umount --no-canonicalize --internal-only --lazy {share.mount_point}
RemainAfterExit=yes
Restart=on-failure
RestartSec=15
TimeoutStopSec=20

[Install]
WantedBy=multi-user.target
"""
        units.append(File(_SHARE_UNIT, unit))
    edit = Edit(by_path(*units, absent=(_SHARE_UNIT,)), _REMOUNT)
    return await of_files(target, {"omnia.share": share and share.model_dump()}, edit)


async def warn_if_unmounted(run: Run, guest: Guest) -> None:
    """From the kernel's table: touching the share itself would hang while its server is down."""
    if not (share := run.site.omnia.share):
        return
    mounts = (await guest.remote.read("/proc/1/mounts"))["/proc/1/mounts"] or ""
    if not re.search(rf"(?m)^\S+ {re.escape(share.mount_point)} nfs", mounts):
        log = (
            "journalctl",
            "--boot",
            f"--unit={_SHARE}",
            "--identifier=mount",
            "--lines=1",
            "--output=cat",
            "--quiet",
        )
        said = (await guest.remote.run(*log, check=False)).stdout.strip()
        message = f"{share.source} is not mounted at {share.mount_point}. {said}".strip()
        fix = "The node tries again every 15 s. Check that the server exports it to this address."
        run.report.warn(Stage.CONFIGURATION, message, fix, node=guest.hostname, field="omnia.share")


HOSTNAME = Part("set its hostname", ("nodes.hostname",), _hostname)
RESOLVER = Part("set its name servers", ("network.dns", "network.search"), _resolver, seeded=True)
TIME = Part("set its time servers", ("network.ntp",), _time, seeded=True)
SHARE = Part("set up Omnia's share", ("omnia.share",), _share)
