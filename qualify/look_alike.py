"""Other platforms' hardware, imitated in QEMU. A pass qualifies nothing."""

from ..profiles import platforms
from ..profiles.platforms import Platform
from .hardware import X86_64_V2, Hardware
from .scenario import Scenario

CHECKS = [
    *("boot", "secure-boot", "root-grown", "no-failed-unit", "platform"),
    *("validate", "hardware-as-declared", "console"),
]


def hardware_of(platform: Platform) -> Hardware:
    """With the lowest CPU that it may have, and the poorest config drive that it may make."""
    return Hardware().but(
        **platform.hardware.model_dump(),
        disk_format=platform.image_formats[0],
        cpu_flags=(*X86_64_V2, *platform.extra_cpu_flags),
        seed="configdrive-bare" if platform.seed_format == "configdrive" else platform.seed_format,
    )


def scenario_of(platform: Platform) -> Scenario:
    return Scenario(
        name=platform.look_alike,
        summary=f"The disk boots on hardware shaped like that of {platform.title}, and meets its profile.",
        guests=[hardware_of(platform)],
        checks=CHECKS,
        profile=platform.profile,
        look_alike=platform.name,
    )


SCENARIOS = [scenario_of(platform) for platform in platforms.every() if platform.name != "libvirt"]
