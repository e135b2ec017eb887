"""An existing libvirt daemon on this host. Its guests are as contained, and as mortal, as the embedded lab's.

Each domain is transient and ends with the worker's connection. Its tap is moved into the lab's network
namespace before it runs, so the daemon needs no network, and the guest never meets the host's.
"""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from defusedxml import ElementTree

from ...core import files, process
from ...core.findings import Failure, Finding, Stage
from ..lab.enclosure import Words
from ..lab.labs import Lab
from ..lab.provider import fault

# QEMU's user cannot enter the lab's folder, which lies in a home.
SHARED_PARENT = Path("/var/tmp")
_SOCKETS = Path("/run/libvirt")
_MARKER = "made-by"
_OUTSIDE = "outside.net"  # in the lab's folder: the network namespace in which the daemon makes taps


def sockets(uri: str) -> Path:
    """Where the daemon listens: the socket that the URI names, or libvirt's usual folder."""
    parts = urlsplit(uri)
    if parts.scheme not in ("qemu", "qemu+unix") or parts.netloc or parts.path != "/system":
        message = f"{uri} is not the system libvirt of this host, and the lab shares files and taps with it."
        fix = "Run the command on the libvirt host, with --connect qemu:///system."
        raise Failure(Finding(Stage.INPUT, message, fix, field="connect"))
    path = Path(parse_qs(parts.query).get("socket", [str(_SOCKETS)])[0]).absolute()
    if not path.exists():
        fix = "Start libvirtd, or leave out --connect: the lab needs no daemon."
        raise fault(f"No libvirt listens at {path}.", fix, field="connect")
    return path


def share(lab: Lab) -> Path:
    """A new folder for the disks and the VMs' files, which the lab's own folder links to."""
    token = secrets.token_hex(4)
    folder = SHARED_PARENT / f"omnia-lab-{token}"
    lab.remember("shared", str(folder))
    folder.mkdir(mode=0o700)
    files.write(folder / _MARKER, folder.name)
    for path in (folder / "vms", folder):
        path.mkdir(exist_ok=True)
        path.chmod(0o711)
    (lab.folder / "vms").symlink_to(folder / "vms")
    return folder


def unshare(remembered: Mapping[str, str]) -> None:
    folder = Path(remembered["shared"])
    if not os.path.lexists(folder):
        return
    marker = folder / _MARKER
    if folder.is_symlink() or not (marker.is_file() and marker.read_text() == folder.name):
        fix = "Nothing was removed. Look at that folder, remove it by hand, and run `lab down` again."
        raise fault(f"{folder} lacks the mark that the lab left in it.", fix, file=str(folder))
    shutil.rmtree(folder)


def launcher(lab: Lab) -> Words:
    """Keeps a handle on this network namespace, as a mount that only the lab has."""
    files.write(lab.folder / _OUTSIDE, "")
    keep = 'mount --bind /proc/self/ns/net "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", keep, lab.folder / _OUTSIDE]


def mandatory_models(connection: Any) -> list[str]:
    """AppArmor and SELinux allow a VM only what its definition names, and so not the lab's monitor."""
    models = ElementTree.fromstring(connection.getCapabilities()).iterfind("host/secmodel/model")
    return [str(each.text) for each in models if each.text not in ("dac", "none")]


def plug(definition: str, folder: Path, tap: str, bridge: str) -> None:
    """Bring the paused domain's tap into this namespace, and onto the bridge."""
    made = ElementTree.fromstring(definition).findall("devices/interface/target")[0].attrib["dev"]
    outside = ["nsenter", f"--net={folder / _OUTSIDE}"]
    fix = "The daemon must run in this host's own network namespace."
    for argv in (
        [*outside, "ip", "link", "set", "dev", made, "netns", str(os.getpid())],
        ["ip", "link", "set", "dev", made, "name", tap, "master", bridge, "up"],
    ):
        process.run(argv, stage=Stage.PROVIDER, timeout=60, fix=fix)
