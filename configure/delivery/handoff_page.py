"""The page for the virtualization owner. Its commands are only text: nothing here runs them."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from ipaddress import IPv4Network
from itertools import count
from pathlib import Path
from typing import Any

import jinja2

from ...core.findings import Finding, Stage, raise_on_errors
from ...evidence.release.verify import Verified
from ...inventory.site import Network, Node, Site
from ...profiles import catalog, describe, platforms
from ...profiles.model import Group, Sizes
from ...profiles.platforms import Platform
from . import wiring

_PROXMOX_ISO_FOLDER = "/var/lib/vz/template/iso"  # of the storage `local`
# Both tools split their options at commas, which no quoting for the shell prevents.
_PLAIN = re.compile(r"[A-Za-z0-9/][A-Za-z0-9_./+-]*")


@dataclass(frozen=True)
class Host:
    """The owner's own names."""

    bridge: str | None = None  # left out: the platform's usual one
    image_dir: str = "/var/lib/libvirt/images"
    storage: str = "local-lvm"
    nic_bridges: Mapping[str, str] = field(default_factory=dict)  # by the names of `network.nics`

    def __post_init__(self) -> None:
        named = [(name, getattr(self, name)) for name in ("bridge", "image_dir", "storage")]
        named += [("nic_bridge", bridge) for bridge in self.nic_bridges.values()]
        fix = "Use letters, digits and _ . / + - only."
        raise_on_errors(
            Finding(Stage.INPUT, f"{value!r} cannot be used as {name}.", fix, field=name, found=value)
            for name, value in named
            if value is not None and not _PLAIN.fullmatch(value)
        )


@dataclass(frozen=True)
class Order:
    disk: str  # the file's name
    sha256: str
    sizes: Sizes
    host: Host
    network: Network = field(default_factory=Network)
    hostnames: Sequence[str] = ()  # of all the VMs, no two of which may share a host

    def nics(self, node: Node, stem: str) -> list[tuple[wiring.Nic, str]]:
        """Each with its bridge. One that the owner has not named is `stem` and a free number."""
        bridges: dict[str | None, str] = {None: self.host.bridge or f"{stem}0"}
        bridges.update(self.host.nic_bridges.items())
        for name in _with_a_nic(self.network):
            free = (bridge for number in count(1) if (bridge := f"{stem}{number}") not in bridges.values())
            bridges.setdefault(name, next(free))
        return [(nic, bridges[nic.network]) for nic in wiring.nics(self.network, node)]


def _with_a_nic(network: Network) -> list[str]:
    return [name for name, nic in network.nics.items() if any(port.mac for port in nic.nodes.values())]


def script(platform: Platform, node: Node, order: Order) -> str | None:
    """One chain, which stops at the first step that fails. It runs in a folder with the disk and the seed."""
    if (steps := _STEPS.get(platform.name)) is None:
        return None
    check = f"echo {shlex.quote(f'{order.sha256}  {order.disk}')} | sha256sum --check"
    return " &&\n".join([check, *steps(platform, node, order)])


def _alone(node: Node, order: Order, listing: str) -> list[str]:
    """A step that fails on a host which has another of the VMs. `listing` prints that host's VMs."""
    others = " ".join(f"-e {name}" for name in order.hostnames if name != node.hostname)
    refusal = "echo 'is on this host already: use another host' >&2; false"
    return [f"if {listing} | grep -Fx {others}; then {refusal}; fi"] if others else []


def _libvirt(platform: Platform, node: Node, order: Order) -> list[str]:
    shape, sizes, stem = platform.hardware, order.sizes, f"{order.host.image_dir.rstrip('/')}/{node.hostname}"
    disk, seed = f"{stem}.qcow2", f"{stem}-seed.iso"
    bus = {"virtio-blk": "virtio", "virtio-scsi": "scsi"}
    keys = "yes" if shape.secure_boot else "no"
    # The host's model alone promises no flag, also after a migration.
    flags = [flag.replace("sse4_", "sse4.") for flag in catalog.profile(platform.profile).cpu.flags]
    options = [
        f"--name {node.hostname} --import --osinfo linux2020",
        f"--arch x86_64 --machine {shape.machine}",
        f"--cpu {platform.cpu_type}{''.join(f',require={flag}' for flag in flags)}",
        f"--vcpus {sizes.vcpus} --memory {sizes.memory_mib} --memballoon none --autostart",
        f"--boot firmware=efi,firmware.feature0.name=enrolled-keys,firmware.feature0.enabled={keys}",
        f"--disk path={disk},format=qcow2,bus={bus[shape.disk_controller]},boot.order=1",
        f"--disk path={seed},device=cdrom,bus={bus.get(shape.seed_bus, shape.seed_bus)}",
        *(
            f"--network bridge={bridge},model={shape.nic_model},mac={nic.mac}{_mtu('mtu.size', nic)}"
            for nic, bridge in order.nics(node, "br")
        ),
        f"{'' if shape.guest_agent else '--channel none '}--tpm none --graphics none --noautoconsole",
    ]
    return [
        *_alone(node, order, "virsh list --all --name"),
        # Pasted a second time, it must not overwrite the disk of a running node.
        f"(set -o noclobber; umask 077; cat {shlex.quote(order.disk)} > {disk})",
        f"qemu-img resize {disk} {sizes.disk_gib}G",
        f"install -m 600 {node.hostname}.iso {seed}",
        _wrapped("virt-install", options),
    ]


def _proxmox(platform: Platform, node: Node, order: Order) -> list[str]:
    shape, sizes, storage = platform.hardware, order.sizes, order.host.storage
    seed = f"{node.hostname}-seed.iso"
    size = f"{sizes.disk_gib}G" if sizes.disk_gib % 1024 else f"{sizes.disk_gib // 1024}T"  # as qm shows it
    options = [
        f"--name {node.hostname} --ostype l26 --onboot 1",
        f"--machine {shape.machine} --bios ovmf --cpu {platform.cpu_type}",
        f"--cores {sizes.vcpus} --memory {sizes.memory_mib} --balloon 0",
        f"--efidisk0 {storage}:1,efitype=4m,pre-enrolled-keys={shape.secure_boot:d}",
        "--scsihw virtio-scsi-single --boot order=scsi0",
        f'--scsi0 {storage}:0,import-from="$PWD"/{shlex.quote(order.disk)},iothread=1,discard=on',
        f"--sata0 local:iso/{seed},media=cdrom",
        *(
            f"--net{number} {shape.nic_model}={nic.mac},bridge={bridge}{_mtu('mtu', nic)}"
            for number, (nic, bridge) in enumerate(order.nics(node, "vmbr"))
        ),
        f"--serial0 socket --agent {shape.guest_agent:d}",
    ]
    return [
        *_alone(node, order, "qm list | awk 'NR > 1 {print $2}'"),
        f"install -m 600 {node.hostname}.iso {_PROXMOX_ISO_FOLDER}/{seed}",
        "VMID=$(pvesh get /cluster/nextid)",
        _wrapped('qm create "$VMID"', options),
        f'qm disk resize "$VMID" scsi0 {size}',
        # qm exits with 0 after a resize that failed.
        f"qm config \"$VMID\" | grep -E '^scsi0:.*,size={size}(,|$)'",
        'qm start "$VMID"',
    ]


def _mtu(option: str, nic: wiring.Nic) -> str:
    return f",{option}={nic.mtu}" if nic.mtu else ""


def _wrapped(program: str, options: list[str]) -> str:
    return f"{program} " + " \\\n  ".join(options)


_STEPS: dict[str, Callable[[Platform, Node, Order], list[str]]] = {"libvirt": _libvirt, "proxmox": _proxmox}


@dataclass(frozen=True)
class Handoff:
    page: str  # Markdown
    vms: list[dict[str, Any]]


def handoff(
    site: Site,
    release: Verified,
    group: Group,
    sizes: Sizes,
    host: Host,
    platform_names: Sequence[str] = (),
) -> Handoff:
    """With no platform named, the page covers those that use the site's profile."""
    profile = release.profile
    chosen = [platforms.load(name) for name in dict.fromkeys(platform_names)]
    chosen = chosen or [each for each in platforms.every() if each.profile == profile.name]
    known = _with_a_nic(site.network)
    fix = f"Name one of: {', '.join(known)}." if known else "Leave --nic-bridge out."
    raise_on_errors(
        Finding(Stage.INPUT, f"network.nics has no NIC {name!r} with a MAC.", fix, field="nic_bridge")
        for name in host.nic_bridges
        if name not in known
    )
    hostnames = [node.hostname for node in site.nodes]
    apart = hostnames if site.is_control_plane else []  # only a quorum must have hosts of its own
    order = Order(release.qcow2.name, release.disk_sha256, sizes, host, site.network, apart)
    vms = [
        {
            **node.model_dump(mode="json"),
            **sizes.model_dump(),
            "seed": f"{node.hostname}.iso",
            "nics": [asdict(nic) for nic in wiring.nics(site.network, node)],
            "commands": {each.name: text for each in chosen if (text := script(each, node, order))},
        }
        for node in site.nodes
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # Each of the user's values here has passed a pattern that leaves no room for markup.
    page = environment.get_template("page.md.j2").render(
        site=site,
        subnet=IPv4Network((site.cluster.vip, site.network.prefix), strict=False),
        release=release,
        disks={path.name: release.digests[path.name] for path in (release.qcow2, release.raw)},
        profile=profile,
        requirements=describe.requirements(profile),
        group=group,
        sizes=describe.sizes(sizes),
        minimum=describe.sizes(group.minimum),
        disk_gib=sizes.disk_gib,
        platforms=chosen,
        vms=vms,
        hostnames=hostnames,
        outbound=dict.fromkeys(wiring.outbound(site)),
    )
    return Handoff(page, vms)
