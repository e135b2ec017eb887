"""Hardware as a libvirt domain."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from ..hardware import Hardware

NIC_ALIAS = "ua-admin"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


def xml(
    name: str,
    hardware: Hardware,
    *,
    accelerator: str,
    folder: Path,
    disk: Path,
    bridge: str | None,
    mac: str,
    unlabelled: Sequence[str] = (),
    own_tap: bool = False,
) -> str:
    """`folder` holds the VM's overlay, seed and sockets; `disk` is the overlay's backing file.

    With no `bridge`, libvirt makes a tap and leaves it unplugged. With `own_tap`, the caller has made one.
    """
    return _TEMPLATES.get_template("domain.xml.j2").render(
        name=name,
        hardware=hardware,
        accelerator=accelerator,
        folder=folder,
        disk=disk,
        bridge=bridge,
        mac=mac,
        tap=tap(mac),
        nic_alias=NIC_ALIAS,
        unlabelled=unlabelled,
        own_tap=own_tap,
    )


def tap(mac: str) -> str:
    """Named here, since the workers' drivers would each count from vnet0."""
    return f"lab{mac.replace(':', '')[-8:]}"
