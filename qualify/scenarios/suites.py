"""The scenarios, and the suites that group them."""

import re
from collections.abc import Sequence

from ...core.findings import Failure, Finding, Stage
from ...profiles import catalog, platforms
from ...profiles.platforms import Platform
from ...seed.nocloud import BOOT_MESSAGE
from . import groups
from .hardware import X86_64_V2, Hardware
from .scenario import Scenario

CHECKS = [
    *("boot", "secure-boot", "root-grown", "no-failed-unit", "platform"),
    *("validate", "hardware-as-declared", "console"),
]


def look_alike_hardware(platform: Platform) -> Hardware:
    """With the lowest CPU that it may have, and the poorest config drive that it may make."""
    return Hardware().but(
        **platform.hardware.model_dump(),
        disk_format=platform.image_formats[0],
        cpu_flags=(*X86_64_V2, *platform.extra_cpu_flags),
        seed="configdrive-bare" if platform.seed_format == "configdrive" else platform.seed_format,
    )


def look_alike_scenario(platform: Platform) -> Scenario:
    return Scenario(
        name=platform.look_alike,
        summary=f"The disk boots on hardware shaped like that of {platform.title}, and meets its profile.",
        guests=[look_alike_hardware(platform)],
        checks=CHECKS,
        profile=platform.profile,
        look_alike=platform.name,
    )


SCENARIOS = [look_alike_scenario(platform) for platform in platforms.every() if platform.name != "libvirt"]

USUAL = look_alike_hardware(platforms.load("libvirt"))
BOOTED = ("boot", "secure-boot", "root-grown", "no-failed-unit")
ACCEPTED = ("validate", "hardware-as-declared", "check-vm")
SCOPE = ("other-group-refused", "out-of-scope-refused")
AFTERWARDS = ("undisturbed", "console")

ONE_NODE = Scenario(
    name="one-node",
    summary="One guest with Secure Boot enforced becomes a ready control plane.",
    guests=[USUAL.but(secure_boot=True)],
    checks=[*BOOTED, "confined", *SCOPE, "configure", "hardware-as-declared", "cis", *AFTERWARDS],
)
THREE_NODES = Scenario(
    name="three-nodes",
    summary="Three unlike guests become the control plane, and go through the fault drills.",
    guests=[
        USUAL.but(secure_boot=True),
        USUAL.but(seed_bus="virtio-blk"),
        USUAL.but(disk_controller="virtio-scsi"),
    ],
    checks=[
        *(*BOOTED, "clones-differ", "confined", *SCOPE, *ACCEPTED),
        *("configure", "link-cut", "link-restored", "cis", "api-broken", *AFTERWARDS),
    ],
)
AGENT = Scenario(
    name="agent",
    summary="The raw disk on virtio-scsi, with an agent that runs no program, and is refused once it would.",
    guests=[
        USUAL.but(disk_controller="virtio-scsi", disk_format="raw", seed_bus="virtio-scsi", guest_agent=True)
    ],
    checks=[*BOOTED, *ACCEPTED, "agent-restricted", "agent-unrestricted", *AFTERWARDS],
)
WRONG_HARDWARE = Scenario(
    name="wrong-hardware",
    summary="A guest that boots, but breaks five of the profile's fields, is refused for each of them.",
    guests=[
        USUAL.but(
            machine="i440fx",
            disk_controller="sata",
            cpu_flags=[flag for flag in USUAL.cpu_flags if flag != "sse4_2"],
            memory_mib=1024,
            seed="configdrive",
        )
    ],
    wrong=["machine", "disk_controller", "cpu_flags", "memory_mib", "datasource"],
    checks=["boot", "refused", "unchanged", "hardware-as-declared", "check-vm", *AFTERWARDS],
)
_SILENT = ("last-words", "unreachable", "check-vm-alone")
BIOS = Scenario(
    name="bios",
    summary="With BIOS firmware the disk does not start, and the product's advice names the firmware.",
    guests=[USUAL.but(firmware="bios")],
    wrong=["firmware"],
    last_words=r"Booting from Hard Disk",
    hint="BIOS",
    checks=[*_SILENT, "never-booted"],
)
E1000 = Scenario(
    name="e1000",
    summary="The guest has no driver for an e1000, and the product's advice names the NIC.",
    guests=[USUAL.but(nic_model="e1000")],
    wrong=["nic_models"],
    last_words=r" login: ",
    hint="NIC model",
    checks=[*_SILENT, "no-reset"],
)
NO_SEED = Scenario(
    name="no-seed",
    summary="With no seed the guest has no address, and the product's advice names the seed.",
    guests=[USUAL.but(seed="none")],
    last_words=r"omnia-guest: no seed found",
    hint="seed",
    checks=["last-words", "unreachable", "no-reset"],
)
RELEASE_SEED = Scenario(
    name="release-seed",
    summary="The release's own seed, which holds no credential, shows on the console that a VM boots.",
    guests=[USUAL.but(seed="release")],
    last_words=re.escape(BOOT_MESSAGE),
    checks=["last-words", "console"],
)
LATE_SEED = Scenario(
    name="late-seed",
    summary="The seed appears well after the kernel has started, as on slow storage, and is still used.",
    guests=[USUAL.but(seed="nocloud-late", seed_bus="virtio-scsi")],
    checks=["seed-plugged", "boot", "no-failed-unit", "validate", "hardware-as-declared", "console"],
)


def suites() -> dict[str, list[Scenario]]:
    # The longest comes first, so that the other workers get through the rest meanwhile.
    full = [THREE_NODES, AGENT, WRONG_HARDWARE, LATE_SEED, BIOS, E1000, NO_SEED, RELEASE_SEED, *SCENARIOS]
    return {"smoke": [ONE_NODE], "full": full}


def to_explore(nodes: int, configure: bool) -> Scenario:
    counts = catalog.group().node_counts
    if nodes not in counts:
        fix = f"Give --nodes {' or '.join(map(str, counts))}."
        raise Failure(Finding(Stage.INPUT, f"A control plane cannot have {nodes} nodes.", fix, field="nodes"))
    checks = ["boot", "configure"] if configure else ["boot"]
    return Scenario(name="up", summary="Guests for a person.", guests=[USUAL] * nodes, checks=checks)


def suite(name: str, group: str = catalog.FIRST_GROUP) -> list[Scenario]:
    by_group = {catalog.FIRST_GROUP: suites(), **groups.suites()}
    if not (known := by_group.get(group)):
        fix = f"Name one of: {', '.join(by_group)}."
        raise Failure(Finding(Stage.INPUT, f"The lab has no scenario for {group!r}.", fix, field="group"))
    if name not in known:
        fix = f"Name one of: {', '.join(known)}. `omnia-release qualify` also takes a suite's file."
        raise Failure(Finding(Stage.INPUT, f"There is no suite {name!r}.", fix, field="suite"))
    return known[name]


def every_scenario() -> dict[str, Scenario]:
    listed = (each for group in (suites(), *groups.suites().values()) for each in group.values())
    known: dict[str, Scenario] = {}
    for scenario in (each for scenarios in listed for each in scenarios):
        if known.setdefault(scenario.name, scenario) != scenario:
            raise ValueError(f"Two scenarios are named {scenario.name}. Rename one.")
    return known


def pick(names: Sequence[str], among: Sequence[Scenario] = ()) -> list[Scenario]:
    known = {each.name: each for each in among} or every_scenario()
    fix = f"Name one of: {', '.join(known)}."
    if unknown := [name for name in names if name not in known]:
        raise Failure(
            *(
                Finding(Stage.INPUT, f"There is no scenario {name!r}.", fix, field="scenario")
                for name in unknown
            )
        )
    return [known[name] for name in dict.fromkeys(names)]
