"""Addresses, and whether this guest's neighbours can be reached."""

import contextlib
import json
import select
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .system import run

_listeners: list[socket.socket] = []


def addresses() -> list[dict[str, Any]]:
    if (done := run(["ip", "-json", "address"], 60))["code"]:
        raise OSError(f"ip address: {done['stderr'].strip()}")
    return [
        {
            "interface": link["ifname"],
            "mac": link.get("address", ""),
            "mtu": link["mtu"],
            "address": entry["local"],
            "prefix": entry["prefixlen"],
        }
        for link in json.loads(done["stdout"])
        for entry in link.get("addr_info", [])
        if entry["family"] == "inet"
    ]


def listen(address: str, ports: list[int]) -> list[int]:
    """Stand in for services that do not run yet. Returns the ports that are taken already."""
    taken = []
    for port in ports:
        try:
            _listeners.append(socket.create_server((address, port)))
        except OSError:
            taken.append(port)
    return taken


def stop_listening() -> None:
    while _listeners:
        _listeners.pop().close()


def dial(targets: list[tuple[str, int]], seconds: float, source: str = "") -> list[str]:
    """For each target: open, refused or blocked."""

    def one(target: tuple[str, int]) -> str:
        try:
            socket.create_connection((target[0], target[1]), seconds, (source, 0)).close()
        except ConnectionRefusedError:
            return "refused"
        except OSError:
            return "blocked"
        return "open"

    with ThreadPoolExecutor(max(1, len(targets))) as pool:
        return list(pool.map(one, targets))


def who_has(interface: str, address: str, seconds: float) -> str | None:
    """The MAC that answers an ARP probe (RFC 5227), which a host's firewall does not hide."""
    arp, wanted = 0x0806, socket.inet_aton(address)
    with contextlib.closing(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)) as link:
        link.bind((interface, arp))
        mine = link.getsockname()[4]
        probe = struct.pack("!HHBBH6s4s6s4s", 1, 0x0800, 6, 4, 1, mine, b"", b"", wanted)
        for _ in range(3):
            link.sendto(probe, (interface, arp, 0, 0, b"\xff" * 6))
            deadline = time.monotonic() + seconds / 3
            while (left := deadline - time.monotonic()) > 0:
                if select.select([link], [], [], left)[0]:
                    packet = link.recv(64)
                    if packet[14:18] == wanted:
                        return packet[8:14].hex(":")
    return None


def largest_echo(address: str, sizes: list[int], seconds: float) -> int:
    """The largest of these packets that comes back unfragmented, or 0. Older disks have no `ping`."""
    ip_mtu_discover, never_fragment, answered = 10, 2, {0}
    # Zeros add nothing to the checksum, so the size can serve as the request's id.
    requests = {
        size: struct.pack("!BBHHH", 8, 0, ~(0x0800 + size) & 0xFFFF, size, 0).ljust(size - 20, b"\0")
        for size in sorted(sizes, reverse=True)
    }
    with contextlib.closing(socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)) as link:
        link.setsockopt(socket.IPPROTO_IP, ip_mtu_discover, never_fragment)
        for _ in range(3):
            for request in requests.values():
                with contextlib.suppress(OSError):
                    link.sendto(request, (address, 0))
            deadline = time.monotonic() + seconds / 3
            while select.select([link], [], [], max(0, deadline - time.monotonic()))[0]:
                packet, (sender, _) = link.recvfrom(1 << 16)
                if sender == address and packet[20] == 0 and len(packet) in requests:
                    answered.add(len(packet))
                if max(sizes) in answered:
                    return max(sizes)
    return max(answered)
