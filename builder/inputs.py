"""Settle what goes into a disk: the lock, the elements, and the build id that follows from them."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ..core import files
from ..core.findings import Failure, Finding, Stage
from ..profiles import catalog
from . import debian, elements, lock, pins, tree
from .lock import Element, Lock
from .settings import DEFAULT_KUBERNETES, BuildSettings


@dataclass(frozen=True)
class Inputs:
    lock: Lock
    bundled: list[elements.Source]
    site: list[elements.Source]

    @property
    def base_element(self) -> elements.Source:
        return next(source for source in self.bundled if source.name == elements.BASE)

    @cached_property
    def build_id(self) -> str:
        ours = {source.name: source.sha256 for source in self.bundled}
        profile = catalog.profile().model_dump(mode="json")
        return tree.digest([self.lock.model_dump(), ours, profile, source_digests()])


@cache
def source_digests() -> dict[str, str]:
    """The builder's own files: a change to how a stage works is a change to its inputs."""
    here = Path(__file__).parent
    return {path.name: files.sha256(path) for path in here.iterdir() if path.suffix in (".py", ".sh")}


def settle(settings: BuildSettings) -> Inputs:
    bundled, site = elements.bundled(), elements.of_site(settings.elements)
    wanted = {name for source in (*bundled, *site) for name in source.packages()}
    pinned = tuple(Element(name=source.name, sha256=source.sha256) for source in site)
    if settings.lock:
        return Inputs(_given(settings.lock, settings, wanted, pinned), bundled, site)
    if settings.offline:
        fix = "Add --lock with the lock.json of an earlier build."
        raise Failure(Finding(Stage.INPUT, "An offline build cannot resolve packages.", fix, field="--lock"))
    kubernetes = pins.kubernetes(settings.kubernetes or DEFAULT_KUBERNETES)
    packages = debian.resolve(wanted, debian.mirrors(settings))
    resolved = Lock(
        epoch=max(map(debian.build_time, debian.fetch(packages, settings))),
        kubernetes=kubernetes[0].version,
        debian=packages,
        conda=(pins.load().coredns, *kubernetes),
        elements=pinned,
    )
    return Inputs(resolved, bundled, site)


def _given(path: Path, settings: BuildSettings, wanted: set[str], site: tuple[Element, ...]) -> Lock:
    given, problems = lock.load(path), []
    if missing := sorted(wanted - {package.name for package in given.debian}):
        problems.append(f"The elements ask for {', '.join(missing)}, which the lock does not hold.")
    if site != given.elements:
        locked, found = (", ".join(f"{e.name} ({e.sha256[:12]})" for e in s) for s in (given.elements, site))
        problems.append(
            f"The lock's site elements are {locked or 'none'}; --element gives {found or 'none'}."
        )
    asked = (settings.kubernetes or given.kubernetes).removeprefix("v")
    if asked not in (given.kubernetes, given.kubernetes.rpartition(".")[0]):
        problems.append(f"The lock is for Kubernetes {given.kubernetes}, not {asked}.")
    if problems:
        fix = "Give what the lock was made with, or leave out --lock to make a new one."
        raise Failure(*(Finding(Stage.INPUT, problem, fix, file=str(path)) for problem in problems))
    return given
