"""Assemble the raw disk from a tree with no mount and no loop device, using the tree's own tools."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from ..rootfs import guest_tools
from ..store import tree

MIB = 1024**2
GIB = 1024 * MIB
ESP_START, ESP_SIZE = MIB, 127 * MIB
ROOT_START = ESP_START + ESP_SIZE
_ESP_TYPE = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"
_ROOT_TYPE = "4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709"  # Linux root, x86-64


@dataclass(frozen=True)
class Identity:
    """Identifiers that differ between builds and are the same for the same build."""

    build_id: str

    def uuid(self, purpose: str) -> str:
        return str(uuid.UUID(tree.digest([self.build_id, purpose])[:32], version=4))


def assemble(
    root: Path, esp: Path, to: Path, identity: Identity, epoch: int, owned: Path | None = None
) -> None:
    """`owned` is `root` with the guest's owners, if `root` does not have them."""
    # From lengths, not blocks, which depend on the host. The rest is room to import the images.
    content = sum(status.st_size + 4096 for _, status in tree.walk(root) if status.st_mode & 0o100000)
    size = (ROOT_START + 2 * content) // GIB * GIB + GIB
    root_size = size - ROOT_START - MIB  # the second partition table is at the end
    env = {
        "SOURCE_DATE_EPOCH": str(epoch),
        "MKE2FS_CONFIG": str(root / "etc/mke2fs.conf"),
        "GCONV_PATH": str(root / guest_tools.LIBRARIES / "gconv"),
        "LC_ALL": "C",
    }

    def run(tool: str, *args: str | Path, input: str | None = None, as_root: bool = False) -> None:
        guest_tools.run(root, root / tool, *args, env=env, input=input, as_root=as_root)

    with to.open("xb") as file:
        file.truncate(size)
    run(
        "usr/sbin/sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", to, input=_table(identity, root_size)
    )

    fat = ["-F", "32", "-s", "1", "-n", "ESP", "--invariant", "-i", identity.uuid("fat")[:8]]
    run("usr/sbin/mkfs.fat", *fat, "--offset", str(ESP_START // 512), to, str(ESP_SIZE // 1024))
    for name, _ in tree.walk(esp):  # one by one: mcopy's own order is that of the host's folders
        command = ["mmd"] if (esp / name).is_dir() else ["mcopy", str(esp / name)]
        run("usr/bin/mtools", "-c", command[0], "-i", f"{to}@@{ESP_START}", *command[1:], f"::/{name}")

    extended = f"offset={ROOT_START},hash_seed={identity.uuid('hash')},assume_storage_prezeroed=1,nodiscard"
    ext4 = ["-t", "ext4", "-b", "4096", "-J", "size=64", "-L", "root", "-U", identity.uuid("root")]
    ext4 += ["-E", extended, "-d", str(owned or root)]
    run("usr/sbin/mke2fs", "-q", "-F", *ext4, to, f"{root_size // 1024}k", as_root=True)


def _table(identity: Identity, root_size: int) -> str:
    parts = [("esp", ESP_START, ESP_SIZE, _ESP_TYPE), ("root", ROOT_START, root_size, _ROOT_TYPE)]
    return f"label: gpt\nlabel-id: {identity.uuid('disk')}\n" + "".join(
        f"start={start // 512}, size={size // 512}, type={kind}, name={name}, "
        f"uuid={identity.uuid(f'{name} partition')}\n"
        for name, start, size, kind in parts
    )
