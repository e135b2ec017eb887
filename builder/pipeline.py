"""The stages from a lock to the inspected disk. Each runs only if something not cached needs it."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from ..core import events, files
from ..profiles import catalog
from ..profiles.guest import GuestManifest
from . import debian, kubernetes
from .image import disk, host, inspection, qcow2
from .inputs import Inputs
from .kubernetes import binaries
from .rootfs import elements, guest_tools, ownership
from .sources import bundled, conda, site_downloads, upstream
from .sources.settings import BuildSettings
from .store import cache, tree
from .store.code import reached_from


def keys(inputs: Inputs) -> dict[str, str]:
    """Each stage's key: the hash of its own inputs and of the keys before it."""
    lock = inputs.lock
    packages = lock.model_dump(include={"debian", "epoch"})
    runner = [version("diskimage-builder"), reached_from(debian.__name__)]
    installed = tree.digest([packages, inputs.base_element.sha256, runner])
    rest = lock.model_dump(exclude={"elements"})
    prepared = tree.digest([installed, rest, reached_from(kubernetes.__name__)])
    return {"base": installed, "kubernetes": prepared, "root": tree.digest([prepared, inputs.build_id])}


class Pipeline:
    def __init__(self, settings: BuildSettings, inputs: Inputs) -> None:
        self.settings, self.inputs, self.lock = settings, inputs, inputs.lock
        self.stages = cache.Stages(settings.stage_cache or cache.folder())
        self.keys = keys(inputs)
        self._identity = disk.Identity(inputs.build_id)

    @cached_property
    def base(self) -> Path:
        return self._stage("base", self._install)

    @cached_property
    def kubernetes(self) -> Path:
        return self._stage("kubernetes", self._prepare)

    @cached_property
    def root(self) -> Path:
        """A folder with `tree`, the root file system, and `esp`, the EFI system partition."""
        return self._stage("root", self._configure)

    def owned_tree(self) -> Path:
        """The root file system with the guest's owners, which only root can keep in a cache."""
        return self._stage("owned", lambda _, out: ownership.restore(self.root, out / "tree")) / "tree"

    def write_raw(self, to: Path) -> None:
        root = self.root
        with events.step("Assemble the disk"), ownership.workspace(self.stages.folder) as work:
            ownership.restore(root, owned := work / "tree")
            disk.assemble(root / "tree", root / "esp", to, self._identity, self.lock.epoch, owned)

    def _stage(self, name: str, make: Callable[[Path, Path], None]) -> Path:
        def in_scratch(out: Path) -> None:
            with ownership.workspace(self.stages.folder) as work:
                (work / "inputs").mkdir()
                make(work, out)

        return self.stages.get(name, self.keys.get(name, self.keys["root"]), in_scratch).path

    def _install(self, work: Path, out: Path) -> None:
        with events.step("Install Debian's packages"):
            debian.install(self.lock, self.inputs.base_element, self.settings, work, out)

    def _prepare(self, work: Path, out: Path) -> None:
        offline = self.settings.offline
        # On this thread, where Ctrl-C ends a slow download.
        upstream.restore(self.lock, self.settings)
        blobs = site_downloads.site_files(self.lock, self.inputs.config, offline=offline)
        for package in self.lock.conda:
            conda.fetch(package, offline=offline)
        with ThreadPoolExecutor(1) as beside:  # dpkg leaves a core idle
            unpacked = beside.submit(binaries.unpack, self.lock, blobs, work, offline=offline)
            root = self.base / "tree"
        with events.step("Assemble Kubernetes' images"):
            kubernetes.assemble(self.lock, blobs, unpacked.result(), root, work, out)

    def _configure(self, work: Path, out: Path) -> None:
        (work / "inputs/kubernetes").symlink_to(self.kubernetes)
        (work / "inputs/base").symlink_to(self.base / "tree")
        (work / "inputs" / ownership.ARCHIVE).symlink_to(self.base / ownership.ARCHIVE)
        with events.step("Configure the guest"):
            manifest = self._manifest()
            files.write_json(work / "inputs/guest.json", manifest.model_dump())
            env = {
                "OMNIA_PAUSE_IMAGE": manifest.images["pause"],
                "OMNIA_ROOT_UUID": self._identity.uuid("root"),
            }
            ours, site = self.inputs.bundled, self.inputs.site
            top = [elements.GUEST, *(each.name for each in site)]
            made = elements.run([*ours, *site], top, work, self.lock.epoch, env, out / ownership.ARCHIVE)
            made.rename(out / "tree")
            (out / "tree/efi").rename(out / "esp")
            (out / "tree/efi").mkdir()
            (out / "tree/efi").chmod(0o700)
            tree.clamp_times(out, self.lock.epoch)

    def _manifest(self) -> GuestManifest:
        profile = catalog.profile()
        return GuestManifest(
            build_id=self.inputs.build_id,
            profile=profile.name,
            profile_version=profile.version,
            kubernetes_version=self.lock.kubernetes,
            image_repository=bundled.REPOSITORY,
            images=kubernetes.image_names(self.kubernetes),
            features=self.inputs.features,
        )


_FILE = "file"


@dataclass(frozen=True)
class Made:
    path: Path  # in the cache
    sha256: str


class Formats:
    """The raw disk is assembled in `work`, and only if a format is not cached."""

    def __init__(self, pipeline: Pipeline, work: Path) -> None:
        self._pipeline, self._work, self._key = pipeline, work, pipeline.keys["root"]

    @cached_property
    def raw(self) -> Path:
        self._pipeline.write_raw(self._work / "disk.raw")
        return self._work / "disk.raw"

    def qcow2(self) -> Made:
        def write(to: Path) -> None:
            raw = self.raw
            with events.step("Write the qcow2"):
                qcow2.write(raw, to)

        return self._stage("qcow2", tree.digest([self._key, zlib.ZLIB_RUNTIME_VERSION]), write)

    def zstd(self) -> Made:
        def write(to: Path) -> None:
            raw, root = self.raw, self._pipeline.root / "tree"
            with events.step("Compress the raw disk"):
                guest_tools.zstd(root, "-3", raw, "-o", to)

        return self._stage("zstd", self._key, write)

    def inspection(self, disk: Made) -> Made:
        traces = host.traces(self._pipeline.settings, self._pipeline.inputs.site)

        def write(to: Path) -> None:
            kernel = self._pipeline.base / "tree"
            with events.step("Inspect the disk"):
                accelerators = self._pipeline.settings.accelerators
                result = inspection.inspect(disk.path, disk.sha256, traces, self._work, accelerators, kernel)
                files.write_json(to, result.model_dump())

        return self._stage("inspection", tree.digest([self._key, disk.sha256, asdict(traces)]), write)

    def _stage(self, name: str, key: str, write: Callable[[Path], object]) -> Made:
        entry = self._pipeline.stages.get(name, key, lambda out: write(out / _FILE))
        return Made(entry.path / _FILE, entry.files[_FILE])
