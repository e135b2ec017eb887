"""A profile and a group's sizes in words."""

from .model import Profile, Sizes


def words(value: object, joiner: str = "or") -> str:
    if isinstance(value, list):
        return f" {joiner} ".join(words(item, joiner) for item in value) or "none"
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def requirements(profile: Profile) -> dict[str, str]:
    """The profile's eight fields."""
    agent, source = profile.guest_agent, profile.datasource
    blocked = f"; the disk blocks {len(agent.blocked_commands)} of its commands" * bool(
        agent.blocked_commands
    )
    return {
        "os": f"{profile.os.id} {profile.os.version}",
        "architecture": profile.architecture,
        "firmware": f"{profile.firmware.mode}, Secure Boot {words(profile.firmware.secure_boot)}",
        "machine": words(profile.machine_types),
        "controllers": f"disk {words(profile.controllers.disk)}; NICs {words(profile.controllers.nic)}",
        "cpu": f"{profile.cpu.level} or later ({' '.join(profile.cpu.flags)})",
        "datasource": f"{words(source.types)}, on {words(source.buses)}",
        "guest agent": f"{'required' if agent.required else 'optional'}{blocked}",
    }


def sizes(given: Sizes) -> str:
    return f"{given.vcpus} vCPUs, {given.memory_mib} MiB of memory and {given.disk_gib} GiB of disk"
