"""The container images that we assemble from locked programs and the guest's own libraries."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..debian import dpkg
from ..rootfs import guest_tools
from ..sources.bundled import KEYS, SERVERS
from ..sources.lock import Lock
from . import oci

_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
_IPTABLES = "xtables-nft-multi"


@dataclass(frozen=True)
class Recipe:
    tag: str
    programs: Mapping[str, Path]  # by their path in the image
    settings: Mapping[str, object] = field(default_factory=dict)
    data: tuple[str, ...] = ()  # other files of the guest's
    plugins: tuple[str, ...] = ()  # the guest's shared objects that a program opens as it runs
    links: Mapping[str, str] = field(default_factory=dict)


def recipes(lock: Lock, root: Path, bin: Path, pause_tag: str) -> dict[str, Recipe]:
    """One for each of our images that the site has not replaced."""

    def upstream(package: str) -> str:
        return re.split(r"[-+~]", lock.version_of(package).rpartition(":")[2])[0]

    def server(name: str) -> Recipe:
        return Recipe(f"v{lock.kubernetes}", {f"usr/local/bin/{name}": bin / name})

    pause = {"Entrypoint": ["/pause", "-P"], "User": "65535:65535"}
    # Omnia asks for etcd's health with the etcdctl in its pod.
    etcd = {f"usr/local/bin/{name}": root / "usr/bin" / name for name in ("etcd", "etcdctl")}
    busybox = root / "usr/bin/busybox"
    found = {
        **{name: server(name) for name in SERVERS},
        "kube-proxy": _with_packet_filters(server("kube-proxy"), root),
        "etcd": Recipe(f"{upstream('etcd-server')}-0", etcd),
        "pause": Recipe(pause_tag, {"pause": root / "usr/bin/catatonit"}, pause),
        "probe": Recipe(upstream("busybox"), {"usr/bin/busybox": busybox}),
    }
    replaced = {image.key for image in lock.images}
    if "coredns" not in replaced:  # else its package is not in the lock
        start = {"Entrypoint": ["/coredns"]}
        found["coredns"] = Recipe(f"v{upstream('coredns')}", {"coredns": bin / "coredns"}, start)
    return {key: found[key] for key in KEYS if key not in replaced}


def _with_packet_filters(proxy: Recipe, root: Path) -> Recipe:
    """kube-proxy's programs for both of its modes. Before Kubernetes 1.32 it also runs conntrack."""
    tools = {f"usr/sbin/{name}": root / "usr/sbin" / name for name in ("nft", _IPTABLES, "conntrack")}
    # All of them, since iptables-save stops at a pod network's rule that it cannot print.
    extensions = (root / guest_tools.LIBRARIES).glob("xtables/lib[xi]*.so")
    names = (f"{family}tables{job}" for family in ("ip", "ip6") for job in ("", "-save", "-restore"))
    return replace(
        proxy,
        programs={**proxy.programs, **tools},
        # Without protocols' names nft lists numbers, and a restarted kube-proxy deletes its rules as stale.
        data=("etc/protocols",),
        plugins=tuple(sorted(str(path.relative_to(root)) for path in extensions)),
        links={f"usr/sbin/{name}": _IPTABLES for name in names},
    )


class Assembler:
    def __init__(self, root: Path, work: Path) -> None:
        self._root = root
        self._blobs = oci.Blobs(work / "blobs", self._compress)
        self._owners = {
            line[1:]: listing.stem.partition(":")[0]
            for listing in (root / "var/lib/dpkg/info").glob("*.list")
            for line in listing.read_text().splitlines()
        }
        status = dpkg.with_text((root / "var/lib/dpkg/status").read_text())
        self._status = {record["Package"]: text for record, text in status}
        self._shared = {guest_tools.LOADER, f"{guest_tools.LIBRARIES}/libc.so.6"}
        self._base = self._blobs.layer(self._base_files())

    def assemble(self, recipe: Recipe) -> dict[str, Path]:
        needed = {
            name for path in recipe.programs.values() for name in guest_tools.libraries(self._root, path)
        }
        for plugin in recipe.plugins:
            needed.update(guest_tools.linked(self._root, self._root / plugin))
        copied = (needed - self._shared).union(recipe.data, recipe.plugins)
        contents = {**{name: self._root / name for name in copied}, **recipe.programs}
        layer = self._blobs.layer({**self._with_records(contents), **recipe.links})
        return self._blobs.image([self._base, layer], {"Env": [_PATH], **recipe.settings})

    def _compress(self, plain: Path, to: Path) -> None:
        # A qcow2's deflate looks back 4 KiB. With 32 MiB, zstd also finds what etcdctl shares with etcd.
        guest_tools.zstd(self._root, "-9", "--long=25", plain, "-o", to)

    def _base_files(self) -> dict[str, oci.Member]:
        return {
            **self._with_records({name: self._root / name for name in self._shared}),
            "bin": "usr/bin",
            "lib": "usr/lib",
            "lib64/ld-linux-x86-64.so.2": f"/{guest_tools.LOADER}",
            "etc/os-release": self._root / "usr/lib/os-release",
            "etc/passwd": b"root:x:0:0:root:/:/nonexistent\nnobody:x:65534:65534:nobody:/:/nonexistent\n",
            "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
            "etc/nsswitch.conf": b"hosts: files dns\n",
            "tmp": None,
        }

    def _with_records(self, contents: Mapping[str, Path]) -> dict[str, oci.Member]:
        """Add each Debian package's record and licence, where scanners look for them."""
        members: dict[str, oci.Member] = dict(contents)
        for path in contents.values():
            if path.is_relative_to(self._root):
                package = self._owners[str(path.relative_to(self._root))]
                members[f"var/lib/dpkg/status.d/{package}"] = self._status[package].encode()
                notice = f"usr/share/doc/{package}/copyright"
                if (self._root / notice).exists():
                    members[notice] = self._root / notice
        return members
