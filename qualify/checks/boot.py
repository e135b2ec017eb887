"""What the lab sees of a guest for itself: on its console, through the hypervisor, and over OpenSSH."""

import socket
import time
from collections.abc import Callable
from functools import partial

from ...core import wait
from ...core.findings import Failure
from ..lab import console
from ..lab.scenario_state import Bench, Seat, expect

BOOT_SECONDS = 240
LATE_SECONDS = 20  # the guest looks for at least 60
# The boot partitions and the file system's own tables take the rest.
ROOT_SHARE = 0.9
_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
# One login gathers everything, since each costs an emulated guest seconds.
_LOOK = f"""
systemctl is-system-running --wait >/dev/null || true
efi() {{ od -An -j4 -tu1 /sys/firmware/efi/efivars/$1-8be4df61-* 2>/dev/null | tr -d " "; }}
echo boot_id=$({_BOOT_ID})
echo machine_id=$(cat /etc/machine-id)
echo host_key=$(cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub)
echo secure_boot=$(efi SecureBoot)
echo setup_mode=$(efi SetupMode)
echo microsoft_keys=$(grep -asc 'Microsoft Corporation UEFI CA' /sys/firmware/efi/efivars/db-*)
echo root_bytes=$(df -B1 --output=size / | tail -n1)
echo failed_units=$(systemctl list-units --failed --plain --no-legend | cut -d' ' -f1)
"""


def boot(bench: Bench) -> str:
    deadline = wait.Deadline(bench.plan.patience(BOOT_SECONDS))
    for seat in bench.seats:
        watch(seat, deadline, "let the seed's key log in", _look(bench, seat))
        seat.machine.disturbances()  # from here on, none is the firmware's
    return "the seed's host key and user work, and systemd has finished starting"


def seed_plugged(bench: Bench) -> str:
    deadline = wait.Deadline(bench.plan.patience(BOOT_SECONDS))
    for seat in bench.seats:
        watch(seat, deadline, "look for its seed", partial(_seeks, seat))
    time.sleep(LATE_SECONDS)
    for seat in bench.seats:
        expect(
            "no seed found" not in (seat.machine.console() or ""), f"{seat.name} gave up on its seed too soon"
        )
        seat.machine.plug_seed()
    return f"the seed was plugged in {LATE_SECONDS} s after systemd had begun to look for it"


def watch(seat: Seat, deadline: wait.Deadline, goal: str, reached: Callable[[], object]) -> None:
    """Wait for a booting guest, but not for one whose console shows that it never will."""

    def probe() -> bool:
        if reached():
            return True
        fatal = console.scan(seat.machine.console() or "", console.FATAL)
        expect(not fatal, f"{seat.name} stopped booting, with {'; '.join(fatal)}")
        expect(seat.machine.running(), f"{seat.name} powered off while booting")
        return False

    if not wait.until(probe, timeout=deadline.left, interval=2):
        last = "\n".join((seat.machine.console() or "").splitlines()[-10:])
        problem = seat.seen.get("problem", "")
        raise AssertionError(f"{seat.name} did not {goal} in {deadline.seconds:g} s. {problem}\n{last}")


def secure_boot(bench: Bench) -> str:
    for seat in bench.seats:
        seen = seat.seen
        enforced = (seen["secure_boot"], seen["setup_mode"]) == ("1", "0")
        declared = seat.guest.hardware.secure_boot
        expect(enforced == declared, f"{seat.name}: Secure Boot is {'' if enforced else 'not '}enforced")
        expect(
            not enforced or seen["microsoft_keys"] not in ("", "0"), f"{seat.name}: db lacks Microsoft's key"
        )
    states = {True: "enforced with Microsoft's keys", False: "off"}
    return "; ".join(f"{seat.name}: {states[seat.guest.hardware.secure_boot]}" for seat in bench.seats)


def root_grown(bench: Bench) -> str:
    sizes = []
    for seat in bench.seats:
        root, disk = int(seat.seen["root_bytes"]) / 2**30, seat.guest.hardware.disk_gib
        sizes.append(f"{seat.name}: the root has {root:.1f} GiB of a {disk} GiB disk")
        expect(root >= disk * ROOT_SHARE, sizes[-1])
    return "; ".join(sizes)


def no_failed_unit(bench: Bench) -> str:
    for seat in bench.seats:
        if units := seat.seen["failed_units"]:
            logs = bench.shell(seat, "systemctl status --state=failed --no-pager --lines=10 || true")
            raise AssertionError(f"{seat.name}: {units} failed\n{logs}")
    return "systemd lists no failed unit"


def clones_differ(bench: Bench) -> str:
    expect(len(bench.seats) > 1, "one guest has no clone to differ from")
    for key in ("machine_id", "host_key"):
        values = [seat.seen[key] for seat in bench.seats]
        expect(all(values), f"a guest has no {key}")
        expect(len(set(values)) == len(values), f"two guests have the same {key}")
    return f"{len(bench.seats)} guests of one disk each have a machine id and a host key of their own"


def no_reset(bench: Bench) -> str:
    for seat in bench.seats:
        seen = seat.machine.disturbances()
        expect(not seen, f"{seat.name}: the hypervisor saw {', '.join(seen)}")
    return "the hypervisor saw no reset, shutdown or pause"


def undisturbed(bench: Bench) -> str:
    calm = no_reset(bench)
    for seat in bench.seats:
        expect(bench.shell(seat, _BOOT_ID).strip() == seat.seen["boot_id"], f"{seat.name} has booted again")
    return f"{calm}, and no boot id changed"


def clean_console(bench: Bench) -> str:
    lines = 0
    for seat in bench.seats:
        text = seat.machine.console() or ""
        expect("Linux version" in text or "systemd" in text, f"{seat.name}: its console shows no boot")
        trouble = console.scan(text)
        expect(not trouble, f"{seat.name}: its console shows {'; '.join(trouble)}")
        lines += text.count("\n")
    return f"no panic, fault or failed unit in {lines} lines"


def _seeks(seat: Seat) -> bool:
    return "omnia-guest-find-seed" in (seat.machine.console() or "")


def knock(seat: Seat) -> None:
    """Raises `OSError` unless the guest's SSH port is open."""
    socket.create_connection((str(seat.guest.node.address), 22), timeout=2).close()


def _look(bench: Bench, seat: Seat) -> Callable[[], bool]:
    def logged_in() -> bool:
        try:
            knock(seat)
            said = bench.shell(seat, _LOOK, BOOT_SECONDS)
        except (OSError, Failure) as error:
            seat.seen = {"problem": str(error)}
            return False
        seat.seen = dict(line.split("=", 1) for line in said.splitlines())
        return True

    return logged_in


_PLATFORM_LOOK = """
echo hostname=$(uname -n)
echo manufacturer=$(cat /sys/class/dmi/id/sys_vendor)
echo product=$(cat /sys/class/dmi/id/product_name)
echo uuid=$(cat /sys/class/dmi/id/product_uuid)
echo instance_id=$(cat /var/lib/cloud/data/instance-id)
echo leases=$(cat /run/systemd/netif/leases/* 2>/dev/null | grep -E '^(ADDRESS|HOSTNAME)=')
"""


def platform(bench: Bench) -> str:
    details = []
    for seat in bench.seats:
        seen = dict(line.split("=", 1) for line in bench.shell(seat, _PLATFORM_LOOK).splitlines())
        hardware = seat.guest.hardware
        wanted: dict[str, str] = {"hostname": seat.name}
        wanted |= {str(key): value for key, value in hardware.smbios.items()}
        if hardware.seed == "configdrive-bare":
            wanted["instance_id"] = seen["uuid"]
        for key, value in wanted.items():
            expect(seen[key] == value, f"{seat.name}: its {key} is {seen[key]!r}, not {value!r}")
        lease = {f"ADDRESS={seat.guest.node.address}", f"HOSTNAME={seat.name}"} if hardware.dhcp else set()
        expect(set(seen["leases"].split()) == lease, f"{seat.name}: its DHCP leases are {seen['leases']!r}")
        shown = ", ".join(f"{key} {value}" for key, value in wanted.items())
        details.append(f"{shown}, address {'by DHCP' if hardware.dhcp else 'from the seed'}")
    return "; ".join(details)
