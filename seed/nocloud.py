"""NoCloud seeds: the release's own, and each node's."""

from pathlib import Path

from ..core import files
from ..core.documents import dump_yaml
from . import iso

BOOT_MESSAGE = "omnia-guest: booted from the release's seed"


def image(instance_id: str, hostname: str | None, user_data: object, network: object) -> bytes:
    named = {"local-hostname": hostname} if hostname else {}
    contents = {
        "meta-data": dump_yaml({"instance-id": instance_id} | named),
        "user-data": "#cloud-config\n" + dump_yaml(user_data),
        "network-config": dump_yaml(network),
    }
    return iso.image("cidata", contents)


def write_boot_seed(path: Path) -> None:
    """A seed with no credential: it proves that a VM boots, and nobody can log in."""
    user_data = {"users": [], "ssh_pwauth": False, "final_message": BOOT_MESSAGE}
    files.write(path, image("omnia-guest-boot-check", "omnia-guest", user_data, {"config": "disabled"}))
