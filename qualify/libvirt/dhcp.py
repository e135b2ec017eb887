"""Addresses and hostnames by DHCP, as a platform with its own address management gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core import process, wait
from ...core.findings import Stage
from ..provider import Segment, fault


@contextmanager
def served(segment: Segment, log: Path) -> Iterator[None]:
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
