"""Hardware as a libvirt domain."""

from pathlib import Path

import jinja2

from ..hardware import Hardware

NIC_ALIAS = "ua-admin"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


def xml(
    name: str, hardware: Hardware, *, accelerator: str, folder: Path, disk: Path, bridge: str, mac: str
) -> str:
    """`folder` holds the VM's overlay, seed and sockets; `disk` is the overlay's backing file."""
    return _TEMPLATES.get_template("domain.xml.j2").render(
        name=name,
        hardware=hardware,
        accelerator=accelerator,
        folder=folder,
        disk=disk,
        bridge=bridge,
        mac=mac,
        # Named here, since the workers' drivers would each count from vnet0.
        tap=f"lab{mac.replace(':', '')[-8:]}",
        nic_alias=NIC_ALIAS,
    )
