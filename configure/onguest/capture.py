"""Which packets leave and reach this guest's NIC. The guest's firewall lies inside this tap."""

import contextlib
import select
import socket
import struct
import threading
import time
from collections import Counter
from typing import TypedDict

from .system import until

_ALL, _IP, _ARP = 0x0003, 0x0800, 0x0806
_VRRP, _SYN, _ACK = 112, 0x02, 0x10
_SOL_PACKET, _STATISTICS, _FORCE_BUFFER = 263, 6, 33


class _Capture(TypedDict):
    link: socket.socket
    sent: Counter[str]
    received: Counter[str]


_captures: list[_Capture] = []


def _flow(frame: bytes) -> str | None:
    """`MAC KIND SOURCE DESTINATION`, for what opens a conversation or holds the VIP."""
    mac, (ethertype,), packet = frame[:6].hex(":"), struct.unpack("!H", frame[12:14]), frame[14:]
    if ethertype == _ARP and len(packet) >= 28:
        return f"{mac} ARP {socket.inet_ntoa(packet[14:18])} {socket.inet_ntoa(packet[24:28])}"
    if ethertype != _IP or len(packet) < 20:
        return None
    ends, body = (
        f"{socket.inet_ntoa(packet[12:16])} {socket.inet_ntoa(packet[16:20])}",
        packet[packet[0] % 16 * 4 :],
    )
    if packet[9] == _VRRP:
        return f"{mac} VRRP {ends}"
    if packet[9] == socket.IPPROTO_TCP and len(body) > 13 and body[13] & _SYN:
        source, target = struct.unpack("!HH", body[:4])
        return f"{mac} answer/{source} {ends}" if body[13] & _ACK else f"{mac} TCP/{target} {ends}"
    return None


def _listen(capture: _Capture, seconds: float) -> None:
    end = time.monotonic() + seconds
    with capture["link"] as link:
        while time.monotonic() < end and capture in _captures:
            with contextlib.suppress(OSError):
                frame, (_, _, direction, *_) = link.recvfrom(96)
                if flow := _flow(frame):
                    capture["sent" if direction == socket.PACKET_OUTGOING else "received"][flow] += 1


def begin_capture(interface: str, lifetime: float) -> None:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    with contextlib.suppress(PermissionError):
        link.setsockopt(socket.SOL_SOCKET, _FORCE_BUFFER, 16 << 20)
    link.settimeout(0.2)
    link.bind((interface, _ALL))
    _captures[:] = [{"link": link, "sent": Counter(), "received": Counter()}]
    threading.Thread(target=_listen, args=(_captures[0], lifetime), daemon=True).start()


def take_sent() -> dict[str, int]:
    """Since the last call."""
    sent, _captures[0]["sent"] = _captures[0]["sent"], Counter()
    return dict(sent)


def end_capture() -> list[str] | None:
    """What was received, or None if the tap missed packets, and so cannot say what never came."""
    link = _captures[0]["link"]
    try:
        read_all = until(lambda: not select.select([link], [], [], 0)[0], 2)
        missed = struct.unpack("II", link.getsockopt(_SOL_PACKET, _STATISTICS, 8))[1] or not read_all
    except (OSError, ValueError):  # its time ran out, and it is closed
        missed = True
    received = dict(_captures.pop()["received"])
    return None if missed else sorted(received)
