"""Seeds that let the site's keys into a node that has booted, and change nothing else."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..core import files
from ..core.findings import Finding, Severity, Stage, raise_on_errors
from ..inventory.login_keys import authorized_keys
from ..inventory.site import Site
from . import configdrive, identities, network, nocloud
from .identities import Kept
from .nodes import Format, Seeds

# cloud-init runs this at every boot. The mark keeps it from letting in a key that was removed since.
_LET_IN = """\
set -eu
mark=/var/lib/omnia-guest-rescues/$1 user=$2
shift 2
[ ! -e "$mark" ] || exit 0
group=$(id -g "$user")
folder=$(getent passwd "$user" | cut -d: -f6)/.ssh
file=$folder/authorized_keys
install -d -m 700 -o "$user" -g "$group" "$folder"
touch "$file"
chown "$user:$group" "$file"
chmod 600 "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
for key; do
    grep -qxF -e "$key" "$file" || printf '%s\\n' "$key" >>"$file"
done
sync "$file" "$folder"
mkdir -p "${mark%/*}"
touch "$mark"
sync -f "$mark"
echo "omnia-guest: the rescue seed's keys now log in as $user"
"""


def write_rescue_seeds(site: Site, format: Format = "nocloud", out: Path | None = None) -> Seeds:
    """Each call makes new ones, which a node applies once."""
    keys, folder = authorized_keys(site.ssh), out or site.seeds
    kept: list[Kept] = []
    if site.seeds.is_dir():
        with files.lock(site.seeds / ".lock", stage=Stage.INPUT, timeout=30):
            kept = identities.load(site.seeds, folder)
    matched = identities.match(site.nodes, kept)
    raise_on_errors(_obstacles(site, folder, kept, matched))
    if not folder.is_dir():
        files.make_private_folder(folder)
    seeds = Seeds({}, site.known_hosts, {}, [], {}, [])
    image = configdrive.image if format == "configdrive" else nocloud.image
    for name in (node.hostname for node in site.nodes):
        seeds.isos[name] = folder / f"{name}-rescue.iso"
        seeds.instance_ids[name] = matched[name].identity.instance_id
        user_data = {
            # No other module runs, even where the platform gave the node another instance id than ours.
            "cloud_init_modules": ["bootcmd"],
            "preserve_hostname": True,
            "bootcmd": [["sh", "-c", _LET_IN, "rescue", str(uuid.uuid4()), site.ssh.user, *keys]],
        }
        made = image(seeds.instance_ids[name], None, user_data, network.DISABLED)
        files.write(seeds.isos[name], made, mode=0o600)
        if (user := matched[name].settings.get("ssh.user", site.ssh.user)) != site.ssh.user:
            message = (
                f"This node's seed makes the user {user}, and a rescue seed cannot make {site.ssh.user}."
            )
            fix = f"Unless the VM has {site.ssh.user}, run again with --ssh-user {user}."
            seeds.warnings.append(
                Finding(Stage.INPUT, message, fix, Severity.WARNING, node=name, field="ssh.user")
            )
    return seeds


def _obstacles(
    site: Site, folder: Path, kept: Sequence[Kept], matched: Mapping[str, Kept]
) -> Iterator[Finding]:
    others = {each.name for each in kept}
    for name in (node.hostname for node in site.nodes):
        if name not in matched:
            message = f"{site.seeds} holds no identity of this node, and a rescue seed needs its instance id."
            fix = "Name the state folder in which `omnia-guest seed` made this node's seed."
            yield Finding(Stage.INPUT, message, fix, node=name, field="state")
        if f"{name}-rescue" in others and (folder / f"{name}-rescue.iso").exists():
            message = f"{name}-rescue.iso is the usual seed of the node {name}-rescue."
            fix = "Name an empty folder with --out."
            yield Finding(Stage.INPUT, message, fix, node=name, field="hostname")
