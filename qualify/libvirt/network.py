"""A bridge for each scenario, with no way out, and DHCP where a platform would give it."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Network
from pathlib import Path

from ...core import process, wait
from ...core.findings import Stage
from ...inventory.site import Network, Node
from ...profiles.catalog import FIRST_GROUP
from ..lab.provider import Segment, fault
from ..scenarios.scenario import Scenario

# Set aside for test equipment (RFC 2544), so it is nobody's real network.
RANGE = IPv4Network("198.18.0.0/16")
HOST, VIP, FIRST_NODE = 1, 10, 11


def subnet(number: int) -> IPv4Network:
    return list(RANGE.subnets(new_prefix=24))[number]


def describe(bridge: str, number: int, scenario: Scenario) -> Segment:
    addresses = subnet(number)
    nodes = [
        Node(
            hostname=f"{'kcp' if group == FIRST_GROUP else 'node'}{index + 1}",
            address=addresses[FIRST_NODE + index],
            mac=f"52:54:00:1a:{number:02x}:{index + 1:02x}",
        )
        for index, group in enumerate(scenario.groups)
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


@contextmanager
def dhcp_served(segment: Segment, log: Path) -> Iterator[None]:
    """Answers only the segment's own MACs, on its bridge alone, and names no router and no DNS server."""
    argv = [
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"),
        *("--bind-dynamic", f"--interface={segment.name}", "--except-interface=lo"),
        f"--dhcp-range={segment.vip},static,infinite",
        "--dhcp-option=option:router",
        *(f"--dhcp-host={node.mac},{node.address},{node.hostname}" for node in segment.nodes),
    ]
    with process.spawn([*process.TIED, *argv], stage=Stage.PROVIDER, log=log) as server:
        wait.until(lambda: server.poll() is not None or "dnsmasq: started" in log.read_text(), timeout=60)
        if "dnsmasq: started" not in log.read_text():
            message = f"The lab's DHCP server did not start.\n{process.tail(log)}"
            raise fault(message, "Run `omnia-release doctor`.", file=str(log))
        yield
