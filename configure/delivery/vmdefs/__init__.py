"""Read a VM's definition, offline, into the facts that a profile judges. No hypervisor is reached."""

from pathlib import Path

from ....core.text import MIB, read_text
from .definition import Definition
from .domain_xml import read_domain
from .proxmox_conf import read_config

MAX_BYTES = 2 * MIB


def read(path: Path) -> Definition:
    """A libvirt domain or a Proxmox VE config, told apart by content."""
    text = read_text(path, limit=MAX_BYTES)
    return (read_domain if text.lstrip().startswith("<") else read_config)(path, text)
