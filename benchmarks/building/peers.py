"""The same content from stock diskimage-builder and from Debian's mkosi, each followed by mkfs."""

import json
import shutil
import sys
from pathlib import Path

from omnia_guest.builder import debian
from omnia_guest.builder.image import disk
from omnia_guest.builder.rootfs import elements
from omnia_guest.builder.sources.settings import BuildSettings
from omnia_guest.core import files, process

from . import ours
from .mirror import Mirror
from .setting import Figures, Setting, timed

IDENTITY = disk.Identity("benchmark")
_PRIVATE_MOUNTS = ("unshare", "--mount")
_DIRECT = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
_EXCLUSIONS = elements.BUNDLED / elements.BASE / "dpkg.cfg"


def diskimage_builder(setting: Setting, mirror: Mirror) -> Figures:
    home = setting.work / "baseline"
    tools = Path(sys.executable).parent
    env = {
        **_DIRECT,
        "PATH": f"{tools}:{process.search_path()}",
        "ELEMENTS_PATH": str(home / "elements"),
        "DIB_RELEASE": debian.SUITE,
        "DIB_IMAGE_CACHE": str(home / "cache"),
        "DIB_DISTRIBUTION_MIRROR": mirror.url("main"),
        "DIB_DEBIAN_SECURITY_MIRROR": mirror.url("security"),
    }

    def create() -> float:
        shutil.rmtree(home, ignore_errors=True)
        _write_element(setting, home / "elements/content")
        argv = [tools / "disk-image-create", "-t", "tar", "-o", home / "root", "debian-minimal", "content"]
        return setting.run("baseline", [*_PRIVATE_MOUNTS, *argv], env)

    figures = {"baseline: diskimage-builder": mirror.warm(create)}
    (home / "tree").mkdir()
    unpack = setting.run(
        "baseline", ["tar", "-xf", home / "root.tar", "--numeric-owner", "-C", home / "tree"]
    )
    (home / "root.tar").unlink()
    _make_plain_guest(home / "tree", home / "esp")
    figures["baseline: mkfs"] = unpack + _assemble(setting, home / "tree", home)
    convert = ["qemu-img", "convert", "-c", "-f", "raw", "-O", "qcow2", home / "raw", plain_guest(setting)]
    figures["baseline: qemu-img"] = setting.run("baseline", convert)
    figures["baseline qcow2"] = plain_guest(setting).stat().st_size
    shutil.rmtree(home)
    return figures


def plain_guest(setting: Setting) -> Path:
    return setting.work / "plain.qcow2"


def _write_element(setting: Setting, element: Path) -> None:
    """Our packages with Debian's usual initramfs, the same files left out, and Kubernetes."""
    names = [name.replace("tiny-initramfs", "initramfs-tools") for name in setting.packages]
    files.write(element / "package-installs.yaml", "".join(f"{name}:\n" for name in names))
    files.write(element / "element-deps", "package-installs\npkg-map\n")
    # debian-minimal generates a locale.
    files.write(element / "exclusions", f"{_EXCLUSIONS.read_text()}path-include=/usr/share/i18n/*\n")
    (element / "kubernetes.txt").write_text(str(ours.kubernetes_files(setting)))
    # debian-minimal asks for the generic kernel, which is far larger and would slow the baseline.
    cloud_kernel = {"default": {"linux-image-amd64": "linux-image-cloud-amd64"}}
    (element / "kernel-map").write_text(json.dumps(cloud_kernel))
    hook = """#!/bin/bash
set -eu
cp "$TMP_HOOKS_PATH/exclusions" "$TMP_MOUNT_PATH/etc/dpkg/dpkg.cfg.d/exclusions"
cp "$TMP_HOOKS_PATH/kernel-map" "$TMP_MOUNT_PATH/usr/share/pkg-map/debian-minimal"
cp -R --preserve=links "$(cat "$TMP_HOOKS_PATH/kubernetes.txt")/." "$TMP_MOUNT_PATH"
"""
    files.write(element / "extra-data.d/90-content", hook, mode=0o755)


def _make_plain_guest(root: Path, esp: Path) -> None:
    """Debian's defaults behind the same boot loader as ours, with no datasource on the network."""
    copies = {
        "EFI/BOOT/BOOTX64.EFI": "usr/lib/shim/shimx64.efi.signed",
        "EFI/BOOT/grubx64.efi": "usr/lib/systemd/boot/efi/systemd-bootx64.efi.signed",
        "vmlinuz": "boot/vmlinuz-*",
        "initrd.img": "boot/initrd.img-*",
    }
    (esp / "EFI/BOOT").mkdir(parents=True)
    for name in ("proc", "sys"):  # diskimage-builder leaves them out of a tar
        (root / name).mkdir(exist_ok=True)
    for name, pattern in copies.items():
        shutil.move(next(root.glob(pattern)), esp / name)
    options = "root=LABEL=root ro console=tty0 console=ttyS0,115200 net.ifnames=0"
    files.write(
        esp / "loader/entries/debian.conf", f"linux /vmlinuz\ninitrd /initrd.img\noptions {options}\n"
    )
    files.write(root / "etc/fstab", "LABEL=root / ext4 defaults 0 1\n")
    files.write(root / "etc/cloud/cloud.cfg.d/99-seed.cfg", "datasource_list: [NoCloud]\n")
    shutil.rmtree(root / "etc/network", ignore_errors=True)
    (root / "usr/bin/etcd").unlink()  # as in ours, it is in its image
    # A plain guest has none of these, so it must not wait for them.
    for unit in ("etcd", "containerd", "keepalived"):
        files.point(root / f"etc/systemd/system/{unit}.service", "/dev/null")
    networkd = "systemd-networkd.service"
    files.point(
        root / "etc/systemd/system/multi-user.target.wants" / networkd, f"/lib/systemd/system/{networkd}"
    )


def mkosi(setting: Setting, mirror: Mirror) -> Figures:
    """The guest's Debian has a far newer and quicker mkosi than an older host, so that one is used."""
    home = setting.work / "mkosi"
    (package,) = (each for each in debian.resolve(["mkosi"], mirror.upstream) if each.name == "mkosi")
    (deb,) = debian.fetch([package], BuildSettings())

    def build() -> float:
        shutil.rmtree(home, ignore_errors=True)
        _write_configuration(setting, mirror, home)
        setting.run("mkosi", ["dpkg-deb", "--extract", deb, home / "program"])
        env = {**_DIRECT, "PYTHONPATH": str(home / "program/usr/lib/python3/dist-packages")}
        argv = ["/usr/bin/python3", "-m", "mkosi", "--directory", home, "build"]
        return setting.run("mkosi", [*_PRIVATE_MOUNTS, *argv], env)

    figures = {"mkosi: mkosi": mirror.warm(build)}
    (home / "esp").mkdir()
    (home / "out/image/usr/bin/etcd").unlink()
    figures["mkosi: mkfs"] = _assemble(setting, home / "out/image", home)
    shutil.rmtree(home)
    return figures


def _write_configuration(setting: Setting, mirror: Mirror, home: Path) -> None:
    suites = {"main": f"{debian.SUITE} {debian.SUITE}-updates", "security": f"{debian.SUITE}-security"}
    sources = (
        f"Types: deb\nURIs: {mirror.url(archive)}\nSuites: {names}\n"
        f"Components: main\nSigned-By: {debian.KEYRING}\n"
        for archive, names in suites.items()
    )
    files.write(home / "mkosi.sandbox/etc/apt/sources.list.d/mkosi.sources", "\n".join(sources))
    files.write(home / "mkosi.sandbox/etc/dpkg/dpkg.cfg.d/exclusions", _EXCLUSIONS.read_text())
    (home / "workspace").mkdir()
    configuration = f"""[Distribution]
Distribution=debian
Release={debian.SUITE}
[Output]
Format=directory
OutputDirectory=out
[Content]
Bootable=no
Packages={",".join(setting.packages)}
ExtraTrees={ours.kubernetes_files(setting)}
[Build]
BuildSources=
WorkspaceDirectory=workspace
PackageCacheDirectory=packages
Environment=INITRD=No
"""
    files.write(home / "mkosi.conf", configuration)


def _assemble(setting: Setting, root: Path, home: Path) -> float:
    return timed(lambda: disk.assemble(root, home / "esp", home / "raw", IDENTITY, setting.inputs.lock.epoch))
