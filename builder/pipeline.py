"""The stages from a lock to the root tree. Each runs only if something that is not cached needs it."""

from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from ..core import events, files
from ..profiles import catalog
from ..profiles.guest import GuestManifest
from . import base, cache, disk, elements, images, kubernetes, ownership, supplies, tree
from .code import reached_from
from .inputs import Inputs
from .settings import BuildSettings


def keys(inputs: Inputs) -> dict[str, str]:
    """Each stage's key: the hash of its own inputs and of the keys before it."""
    lock = inputs.lock
    packages = lock.model_dump(include={"debian", "epoch"})
    runner = [version("diskimage-builder"), reached_from(base.__name__)]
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
            base.install(self.lock, self.inputs.base_element, self.settings, work, out)

    def _prepare(self, work: Path, out: Path) -> None:
        root = self.base / "tree"
        with events.step("Assemble Kubernetes' images"):
            blobs = supplies.site_files(self.lock, self.inputs.config, offline=self.settings.offline)
            kubernetes.prepare(self.lock, blobs, root, work, out, offline=self.settings.offline)

    def _configure(self, work: Path, out: Path) -> None:
        (work / "inputs/base").symlink_to(self.base / "tree")
        (work / "inputs" / ownership.ARCHIVE).symlink_to(self.base / ownership.ARCHIVE)
        (work / "inputs/kubernetes").symlink_to(self.kubernetes)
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
            image_repository=images.REPOSITORY,
            images=kubernetes.image_names(self.kubernetes),
        )
