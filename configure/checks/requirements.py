"""What a control plane needs of its guests, beyond the profile. Pure."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from statistics import median

from ...core.findings import Stage
from ...inventory.site import Node
from ..guests.observed import Readings
from ..guests.report import Check, judged
from .live_facts import GIB

MOST_CLOCK_OFFSET = 300  # from this machine's clock, in seconds
LEAST_ROOT_SHARE = 0.8  # of its disk; the rest is the EFI partition and the filesystem's own records
_check = partial(judged, Stage.PROFILE)


def of_one(node: Node, readings: Readings, vip: IPv4Address) -> Iterator[Check]:
    name, host, hardware = node.hostname, readings.host, readings.hardware
    yield _check(
        "swap",
        name,
        f"Swap is on, or comes back at boot: {', '.join(host.swap)}." if host.swap else None,
        "off",
        "Turn it off, and remove it from /etc/fstab and from the seed.",
    )
    cloud_init = host.cloud_init
    problems = {"absent": "cloud-init did not run.", "running": "cloud-init has not finished."}
    failed = f"cloud-init failed: {'; '.join(cloud_init.errors)}" if cloud_init.errors else None
    fix = "Attach the node's own seed, and read /var/log/cloud-init.log in the guest."
    yield _check("cloud_init", name, problems.get(cloud_init.state, failed), "finished", fix)
    if hardware.disk_bytes:
        sizes = f"{hardware.root_bytes / GIB:.1f} GiB of a {hardware.disk_bytes / GIB:.1f} GiB disk"
        stunted = hardware.root_bytes < hardware.disk_bytes * LEAST_ROOT_SHARE
        problem = f"The root filesystem did not grow: it is {sizes}." if stunted else None
        yield _check("root_size", name, problem, sizes, "Have the VM's owner reboot it: it grows at boot.")
    yield from _address(node, readings, vip)


def _address(node: Node, readings: Readings, vip: IPv4Address) -> Iterator[Check]:
    nic = readings.host.holding(str(node.address))
    fix = "Give the VM's admin NIC the MAC that the site lists, and attach this node's own seed."
    if nic is None:
        held = ", ".join(entry.address for entry in readings.host.addresses)
        problem = f"No NIC of the guest has {node.address}; it has {held}."
        yield _check("address", node.hostname, problem, "", fix, expected=str(node.address), found=held)
        return
    where = f"{node.address} is on {nic.interface} ({nic.mac})"
    wrong = f"{where}, not on the NIC {node.mac}." if node.mac and node.mac != nic.mac else None
    yield _check("address", node.hostname, wrong, where, fix, expected=node.mac, found=nic.mac)
    subnet = IPv4Network((nic.address, nic.prefix), strict=False)
    yield _check(
        "subnet",
        node.hostname,
        None if vip in subnet else f"The VIP {vip} is outside the guest's subnet, {subnet}.",
        f"the VIP is in {subnet}",
        "All nodes and the VIP must share one subnet. Check the prefix that the guest was given.",
    )


def of_group(
    group: Mapping[str, Readings], most_skew: float, reference: Collection[str] = ()
) -> Iterator[Check]:
    """`reference` names the nodes whose clocks the others must follow: by default, all."""
    middle = median(group[name].clock_offset for name in reference or group) if group else 0
    doubt = max((readings.clock_error for readings in group.values()), default=0)
    for name, readings in group.items():
        offset, skew = readings.clock_offset, readings.clock_offset - middle
        problem = None
        if abs(skew) - 2 * doubt > most_skew:
            problem = f"Its clock is {skew:+.1f} s from the other nodes'; the limit is {most_skew:g} s."
        elif abs(offset) > MOST_CLOCK_OFFSET:
            problem = f"Its clock is {offset:+.0f} s from this machine's; the limit is {MOST_CLOCK_OFFSET} s."
        fix = (
            "Set network.ntp to a server that the nodes reach, and run `omnia-guest configure`, which "
            "applies it first. If it is set already, see `timedatectl timesync-status` in the guest."
        )
        yield _check("clock", name, problem, f"{offset:+.2f} s from this machine's", fix)
        if len(group) > 1:
            yield from _clones(name, group)


def _clones(name: str, group: Mapping[str, Readings]) -> Iterator[Check]:
    mine = group[name].host
    others = {other: readings.host for other, readings in group.items() if other != name}
    twins = {
        "machine_id": [other for other, host in others.items() if host.machine_id == mine.machine_id],
        "host_key": [other for other, host in others.items() if set(host.host_keys) & set(mine.host_keys)],
    }
    for field, same in twins.items():
        problem = f"It has the same {field.replace('_', ' ')} as {', '.join(same)}." if same else None
        fix = "Create each VM from the release's disk with its own seed, not as a clone of a booted VM."
        yield _check(field, name, problem, "its own", fix)
