"""Snapshots of etcd that each node takes by itself, on a timer."""

from dataclasses import replace

from ...inventory.networkd import HEADER
from ..cluster.snapshots import ETCDCTL, SCHEDULED, SCHEDULER
from ..ssh.remote import File
from .part import Edit, Part, Reading, Target, by_path, of_files

_KEY = "cluster.snapshots"
_SCRIPT = f"/usr/local/sbin/{SCHEDULER}"
_SERVICE, _TIMER = (f"/etc/systemd/system/{SCHEDULER}.{kind}" for kind in ("service", "timer"))
_RELOAD = f"""\
systemctl stop {SCHEDULER}.timer {SCHEDULER}.service || :
rm -f /etc/systemd/system/timers.target.wants/{SCHEDULER}.timer
systemctl daemon-reload
[ ! -e {_TIMER} ] || systemctl enable --no-reload --now {SCHEDULER}.timer
"""


def files(hostname: str, seconds: int, keep: int) -> list[File]:
    script = f"""\
#!/bin/sh
{HEADER}set -eu
umask 077
mkdir -p {SCHEDULED}
cd {SCHEDULED}
exec 9<.
flock --wait 600 9
trap 'rm -f .draft*' EXIT
# Each boot starts the timer again, which must not push older snapshots out.
if [ -z "$(find . -name '*.db' -newermt '{seconds // 2} seconds ago' ! -newermt '1 minute')" ]; then
    need=$(($(stat -c %s /var/lib/etcd/member/snap/db) * 3 + (256 << 20)))
    free=$(df -B1 --output=avail . | tail -n 1)
    [ "$free" -gt "$need" ] || {{ echo "It needs $need bytes free, and has $free." >&2; exit 1; }}
    # A read that needs the quorum: a member that is cut off would save stale data.
    {" ".join(ETCDCTL)} get --keys-only health
    {" ".join(ETCDCTL)} snapshot save .draft >/dev/null
    etcdutl snapshot status .draft >/dev/null
    mv .draft "{hostname}-$(date -u +%Y%m%dT%H%M%SZ).db"
fi
ls -t -- *.db | tail -n +{keep + 1} | xargs -r -d '\\n' rm --
"""
    service = f"""\
{HEADER}[Unit]
Description=Save a snapshot of etcd
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart={_SCRIPT}
TimeoutStartSec=30min
Restart=on-failure
RestartSec=1min
"""
    timer = f"""\
{HEADER}[Timer]
OnActiveSec=1min
OnUnitActiveSec={seconds}
AccuracySec=1

[Install]
WantedBy=timers.target
"""
    return [File(_SCRIPT, script, 0o755), File(_SERVICE, service), File(_TIMER, timer)]


async def _read(target: Target) -> Reading:
    guest, schedule = target.guest, target.run.site.cluster.snapshots
    wanted = files(guest.hostname, schedule.seconds, schedule.keep) if schedule else []
    # The first snapshot is the proof.
    edit = Edit(
        by_path(*wanted, absent=(_SCRIPT, _SERVICE, _TIMER)), _RELOAD + _SCRIPT * bool(wanted), _RELOAD
    )
    reading = await of_files(target, {_KEY: schedule and schedule.model_dump()}, edit)
    if wanted and not reading.stale:
        asked = f"systemctl is-active {SCHEDULER}.timer && systemctl is-enabled {SCHEDULER}.timer"
        if (await guest.remote.run("sh", "-c", asked, check=False)).returncode:
            return replace(reading, old={_KEY: "a timer that is off"})
    return reading


SCHEDULE = Part("schedule its etcd snapshots", (_KEY,), _read)
