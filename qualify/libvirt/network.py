"""A bridge for each scenario, with no way out."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Network

from ...core import process
from ...core.findings import Stage
from ...inventory.site import Network, Node
from ..provider import Segment
from ..scenario import Scenario

# Set aside for test equipment (RFC 2544), so it is nobody's real network.
RANGE = IPv4Network("198.18.0.0/16")
HOST, VIP, FIRST_NODE = 1, 10, 11


def subnet(number: int) -> IPv4Network:
    return list(RANGE.subnets(new_prefix=24))[number]


def describe(bridge: str, number: int, scenario: Scenario) -> Segment:
    addresses = subnet(number)
    nodes = [
        Node(
            hostname=f"kcp{index + 1}",
            address=addresses[FIRST_NODE + index],
            mac=f"52:54:00:1a:{number:02x}:{index + 1:02x}",
        )
        for index in range(len(scenario.guests))
    ]
    dhcp = any(hardware.dhcp for hardware in scenario.guests)
    return Segment(bridge, nodes, addresses[VIP], Network(prefix=24, dhcp=dhcp))


@contextmanager
def bridged(number: int, scenario: Scenario) -> Iterator[Segment]:
    """For use inside the lab's own network namespace, which has no other link."""
    segment = describe(f"lab{number}", number, scenario)
    _ip("link", "add", "name", segment.name, "up", "type", "bridge")
    try:
        _ip("address", "add", f"{subnet(number)[HOST]}/24", "dev", segment.name)
        yield segment
    finally:
        _ip("link", "delete", segment.name)


@contextmanager
def tapped(tap: str, bridge: str) -> Iterator[None]:
    """An ordinary user's libvirt makes no tap itself."""
    _ip("tuntap", "add", "name", tap, "mode", "tap")
    try:
        _ip("link", "set", tap, "master", bridge, "up")
        yield
    finally:
        _ip("link", "delete", tap)


def _ip(*words: str) -> None:
    process.run(["ip", *words], stage=Stage.PROVIDER, timeout=60)
