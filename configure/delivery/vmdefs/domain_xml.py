"""A libvirt domain's XML, with libvirt's own defaults for what it leaves out."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from . import qemu
from .definition import Definition, machine_family, not_a_definition

MAX_ELEMENTS = 50_000
_LINE = " line"  # no attribute's name can hold a space


def parse(path: Path, text: str) -> Element:
    body = text.lstrip()  # a pasted file may have blank lines before its XML declaration
    skipped, count = text[: len(text) - len(body)].count("\n"), 0

    def element(tag: Any, attributes: dict[Any, Any]) -> Element:
        nonlocal count
        if (count := count + 1) > MAX_ELEMENTS:
            raise not_a_definition(path, f"The XML has more elements than the limit of {MAX_ELEMENTS:,}.")
        return Element(tag, attributes | {_LINE: str(expat.CurrentLineNumber + skipped)})

    parser = DefusedXMLParser(target=TreeBuilder(element), forbid_dtd=True)
    expat: Any = parser.parser
    try:
        parser.feed(body)
        root: Element = parser.close()
    except DefusedXmlException:
        why = "The XML has a DOCTYPE or entities, which libvirt never writes and which are not expanded."
        raise not_a_definition(path, why, expat.CurrentLineNumber + skipped) from None
    except ParseError as error:
        line, column = error.position
        why = f"Not valid XML: {str(error).partition(': line')[0]}."
        raise not_a_definition(path, why, line + skipped, column + 1) from None
    return root


def line_of(*elements: Element | None) -> int | None:
    """The line of the first that exists."""
    return next((int(each.attrib[_LINE]) for each in elements if each is not None), None)


_QEMU = "{http://libvirt.org/schemas/domain/qemu/1.0}"
_EFI_IMAGE = re.compile(r"ovmf|aavmf|edk2|efi", re.IGNORECASE)
_SECURE_IMAGE = re.compile(r"secboot|secure|[._-]ms[._-]", re.IGNORECASE)
_BUS_OF_PREFIX = {"vd": "virtio", "hd": "ide", "sd": "scsi", "xv": "xen", "ub": "usb", "nv": "nvme"}
_SCSI_MODELS = {"lsilogic": "lsi", "lsisas1068": "lsi", "lsisas1078": "megasas", "vmpvscsi": "pvscsi"}


def read_domain(path: Path, text: str) -> Definition:
    root = _final_document(path, text)
    # libvirt's status files and snapshots wrap the domain.
    domain = root if root.tag == "domain" else root.find("domain")
    if domain is None or domain.find("os") is None:
        what = "has no <os>" if domain is not None else f"starts with <{root.tag[:40]}>"
        raise not_a_definition(path, f"This XML is not a libvirt domain: it {what}.", line_of(root))
    found = Definition(path, "libvirt", _text(domain, "name") or None)
    for read in (_machine, _firmware, _cpu, _sizes, _boot_disk, _devices, _network_boot, _balloon, _cache):
        read(domain, found)
    arguments = domain.findall(f"{_QEMU}commandline/{_QEMU}arg")
    qemu.apply_arguments(found, [each.get("value", "") for each in arguments], line_of(*arguments[:1]))
    return found.done()


def _final_document(path: Path, text: str) -> Element:
    """`virt-install --print-xml` prints a domain for the installation, and then the one that stays."""
    if not (end := re.search(r"</domain>(?=\s*<domain[\s>])", text)):
        return parse(path, text)
    first = parse(path, text[: end.end()])
    last = parse(path, "\n" * text.count("\n", 0, end.end()) + text[end.end() :])
    if _text(first, "name") != _text(last, "name"):
        raise not_a_definition(path, "The file holds more than one VM.", line_of(last))
    return last


def _text(parent: Element, path: str) -> str:
    return (parent.findtext(path) or "").strip()


def _attribute(parent: Element, path: str, name: str) -> str:
    element = parent.find(path)
    return "" if element is None else element.get(name, "").strip()


def _machine(domain: Element, found: Definition) -> None:
    line, emulator = line_of(domain.find("os/type"), domain.find("os")), _text(domain, "devices/emulator")
    arch, machine = (_attribute(domain, "os/type", name) for name in ("arch", "machine"))
    if not arch:
        arch = emulator.partition("qemu-system-")[2] or "x86_64"
        message = f"No architecture is stated, so libvirt takes the host's. It is read as {arch}."
        found.warn("arch", message, "Set <os><type arch=...>.", line)
    is_qemu = domain.get("type", "kvm") in ("kvm", "qemu", "hvf") and "cloud-hypervisor" not in emulator
    usual = "pc" if is_qemu and arch in ("x86_64", "i686") else ""
    found.state("arch", arch, line)
    found.state("machine", machine_family(machine or usual), line)


def _firmware(domain: Element, found: Definition) -> None:
    loader, kernel = _text(domain, "os/loader"), _text(domain, "os/kernel")
    chosen = _attribute(domain, "os", "firmware")
    uefi = chosen == "efi" or (
        not chosen
        and (
            _attribute(domain, "os/loader", "type") == "pflash"
            or bool(_EFI_IMAGE.search(loader))
            # Cloud Hypervisor loads its firmware as a kernel.
            or (kernel.endswith(".fd") and bool(_EFI_IMAGE.search(kernel)))
        )
    )
    line = line_of(domain.find("os/loader"), domain.find("os"))
    found.state("firmware", "uefi" if uefi else "bios", line)
    found.state("secure_boot", uefi and _secure_boot(domain, loader), line)


def _secure_boot(domain: Element, loader: str) -> bool | None:
    """It is enforced only by a firmware that is able to, and that has keys enrolled."""
    features = {each.get("name"): each.get("enabled") for each in domain.findall("os/firmware/feature")}
    secure = _attribute(domain, "os/loader", "secure")
    if "no" in (features.get("secure-boot"), features.get("enrolled-keys")):
        return False
    if features.get("enrolled-keys") == "yes":
        return True
    if secure == "no" or (loader and secure != "yes" and not _SECURE_IMAGE.search(Path(loader).name)):
        return False
    return True if _SECURE_IMAGE.search(Path(_attribute(domain, "os/nvram", "template")).name) else None


def _cpu(domain: Element, found: Definition) -> None:
    mode = _attribute(domain, "cpu", "mode") or "custom"
    model = (_text(domain, "cpu/model") or "default") if mode == "custom" else mode
    changes = [
        (each.get("name", ""), each.get("policy", "require") in ("require", "force"))
        for each in domain.findall("cpu/feature")
        if each.get("policy") != "optional"
    ]
    line = line_of(domain.find("cpu"))
    found.state("cpu_model", model, line)
    found.state("cpu_flags", qemu.flags_of(model, changes), line)
    required = [each for each in domain.findall("cpu/feature") if each.get("policy", "require") == "require"]
    found.required_flags = qemu.changed((), [(each.get("name", ""), True) for each in required])


def _sizes(domain: Element, found: Definition) -> None:
    line = line_of(domain.find("vcpu"))
    online = _attribute(domain, "vcpu", "current") or _text(domain, "vcpu") or "1"
    found.state("vcpus", found.number("vcpus", online, line), line)

    stated = [(each, each.text or "") for tag in ("memory", "currentMemory") for each in domain.findall(tag)]
    parts = stated[:1] or [(cell, cell.get("memory", "")) for cell in domain.findall("cpu/numa/cell")]
    size = sum(found.number("memory_mib", text, line_of(part)) * _unit(part, found) for part, text in parts)
    found.state("memory_mib", size >> 20 if parts else None, line_of(*(part for part, _ in parts)))


def _unit(element: Element, found: Definition) -> int:
    unit = element.get("unit", "KiB").strip().lower()
    if unit in ("b", "byte", "bytes"):
        return 1
    if not (match := re.fullmatch("([kmgtpe])(ib|b)?", unit)):
        why = f"{unit[:20]!r} is not one of libvirt's units, such as KiB, MiB and GiB."
        raise not_a_definition(found.path, why, line_of(element))
    return int((1000 if match[2] == "b" else 1024) ** ("kmgtpe".index(match[1]) + 1))


def _boot_disk(domain: Element, found: Definition) -> None:
    disks = _hard_disks(domain)
    ordered = _in_boot_order([*disks, *domain.findall("devices/hostdev")], found)
    # With no order of their own, libvirt takes the first bus that appears, and its disks by name.
    on_first_bus = [each for each in disks if _bus(each) == _bus(disks[0])]
    by_name = sorted(on_first_bus, key=lambda each: (len(name := _attribute(each, "target", "dev")), name))
    disk = next(iter(ordered or by_name), None)
    if disk is None:
        found.state("disk_controller", "none", line_of(domain.find("devices")))
        return
    found.boot_disk = _attribute(disk, "target", "dev") or None
    found.state("disk_controller", _controller(domain, disk, found), line_of(disk.find("target"), disk))
    if not ordered and domain.find("devices/*/boot") is not None:
        message = "Other devices have a boot order, and no hard disk has."
        found.warn("boot", message, "Give the boot disk <boot order='1'/>.", line_of(disk))


def _hard_disks(domain: Element) -> list[Element]:
    return [each for each in domain.findall("devices/disk") if each.get("device", "disk") in ("disk", "lun")]


def _in_boot_order(devices: list[Element], found: Definition) -> list[Element]:
    """Those that have one."""
    orders = {each: order for each in devices if (order := _attribute(each, "boot", "order"))}
    return sorted(orders, key=lambda each: found.number("boot order", orders[each], line_of(each)))


def _bus(disk: Element) -> str:
    return _attribute(disk, "target", "bus") or _BUS_OF_PREFIX.get(
        _attribute(disk, "target", "dev")[:2], "ide"
    )


def _controller(domain: Element, disk: Element, found: Definition) -> str:
    bus = "hostdev" if disk.tag == "hostdev" else _bus(disk)
    if bus != "scsi":
        return "virtio-blk" if bus == "virtio" else bus
    index = _attribute(disk, "address", "controller") or "0"
    controllers = domain.findall("devices/controller[@type='scsi']")
    model = next((each.get("model") for each in controllers if each.get("index", "0") == index), None)
    if model in (None, "auto"):
        model = "lsilogic" if found.values["arch"] in ("x86_64", "i686") else "virtio-scsi"
    return "virtio-scsi" if str(model).startswith("virtio") else _SCSI_MODELS.get(str(model), str(model))


def _devices(domain: Element, found: Definition) -> None:
    nics = domain.findall("devices/interface")
    models = [_nic_model(each, found.values["arch"]) for each in nics]
    unusual = [nic for nic, model in zip(nics, models, strict=True) if model != "virtio"]
    found.state("nic_models", models, line_of(*unusual, *nics, domain.find("devices")))
    agent = domain.find("devices/channel/target[@name='org.qemu.guest_agent.0']")
    found.state("guest_agent", agent is not None, line_of(agent))


def _nic_model(interface: Element, arch: str) -> str:
    if interface.get("type") == "hostdev":
        return "hostdev"
    model = _attribute(interface, "model", "type").lower()
    if not model and arch in ("x86_64", "i686") and interface.get("type") not in ("vdpa", "vhostuser"):
        return "rtl8139"
    return "virtio" if not model or model.startswith("virtio") else model


def _network_boot(domain: Element, found: Definition) -> None:
    ordered = _in_boot_order([*_hard_disks(domain), *domain.findall("devices/interface")], found)
    kinds = [each for each in domain.findall("os/boot") if each.get("dev") in ("hd", "network")]
    if ordered and ordered[0].tag == "interface":
        found.risk("boot", "Remove <boot> from the <interface>.", line_of(ordered[0].find("boot")))
    elif kinds and kinds[0].get("dev") == "network":
        found.risk("boot", "Write <boot dev='hd'/> in its place.", line_of(kinds[0]))


def _balloon(domain: Element, found: Definition) -> None:
    current = domain.find("currentMemory")
    # `autodeflate` gives memory back only once the guest has run out, so it is no cure.
    if current is None or _attribute(domain, "devices/memballoon", "model") == "none":
        return
    size = found.number("balloon", current.text or "0", line_of(current)) * _unit(current, found)
    if 0 < size >> 20 < found.values["memory_mib"]:
        found.risk("balloon", "Make <currentMemory> equal to <memory>.", line_of(current))


def _cache(domain: Element, found: Definition) -> None:
    for disk in _hard_disks(domain):
        if _attribute(disk, "driver", "cache") == "unsafe":
            found.risk("cache", "Give the disk's <driver> cache='none'.", line_of(disk.find("driver")))
