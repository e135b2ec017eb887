"""Settle what goes into a disk: the lock, the elements, and the build id that follows from them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..core.findings import Failure, Finding, Stage
from ..profiles import catalog
from . import debian
from .rootfs import elements
from .sources import buildfile, lock, pins, site_downloads
from .sources.buildfile import BuildFile
from .sources.bundled import HELM_PACKAGE
from .sources.lock import CondaPackage, Element, Lock
from .sources.settings import DEFAULT_KUBERNETES, BuildSettings
from .store import tree
from .store.code import reached_from, source_digests

# kubeadm's v1beta4 configuration, which `configure` writes, begins with this version.
_OLDEST_MINOR = 31
# What only these use works on finished disks. Any other file, a new one too, is in the build id.
_AROUND_THE_DISK = ("omnia_guest.builder.reproduce", "omnia_guest.builder.transfer")
_MAKES_THE_DISK = "omnia_guest.builder.pipeline"
_FEATURES = ("helm", "nfs", "iptables-proxy", "omnia-tools")
# A lock from before these elements lacks their packages. It still builds, without their features.
_LATER_ELEMENTS = {"omnia-nfs": "nfs", "omnia-tools": "omnia-tools"}


@dataclass(frozen=True)
class Inputs:
    lock: Lock
    bundled: list[elements.Source]
    site: list[elements.Source]
    config: BuildFile = field(default_factory=BuildFile)  # only says where to fetch from

    @property
    def base_element(self) -> elements.Source:
        return next(source for source in self.bundled if source.name == elements.BASE)

    @property
    def features(self) -> list[str]:
        """What a disk from this lock can serve."""
        locked = {package.name for package in self.lock.debian}
        served = {
            "helm": any(package.name == HELM_PACKAGE for package in self.lock.conda),
            "iptables-proxy": True,  # our image has its programs, and so has Kubernetes' own
        }
        for source in self.bundled:
            if feature := _LATER_ELEMENTS.get(source.name):
                served[feature] = _packages(source) <= locked
        return [name for name in _FEATURES if served.get(name)]

    @cached_property
    def build_id(self) -> str:
        ours = {source.name: source.sha256 for source in self.bundled}
        profile = catalog.profile().model_dump(mode="json")
        outside = reached_from(*_AROUND_THE_DISK).keys() - reached_from(_MAKES_THE_DISK)
        code = {name: digest for name, digest in source_digests().items() if name not in outside}
        return tree.digest([self.lock.model_dump(), ours, profile, code])


def settle(settings: BuildSettings) -> Inputs:
    config = buildfile.load(settings.config)
    bundled, site = elements.bundled(), elements.of_site([*config.elements, *settings.elements])
    pinned = tuple(Element(name=source.name, sha256=source.sha256) for source in site)
    asked = settings.kubernetes or config.kubernetes.version
    if settings.lock:
        needed = _packages(*(each for each in bundled if each.name not in _LATER_ELEMENTS), *site)
        return Inputs(_given(settings.lock, config, asked, needed, pinned), bundled, site, config)
    if settings.offline:
        fix = "Add --lock with the lock.json of an earlier build."
        raise Failure(Finding(Stage.INPUT, "An offline build cannot resolve packages.", fix, field="--lock"))
    version, kubernetes = _kubernetes(asked, config)
    programs, images = site_downloads.lock_programs(config), site_downloads.lock_images(config, version)
    packages = debian.resolve(_packages(*bundled, *site), debian.mirrors(settings))
    coredns = None if "coredns" in config.images else pins.load().coredns
    resolved = Lock(
        epoch=max(map(debian.build_time, debian.fetch(packages, settings))),
        kubernetes=version,
        debian=packages,
        conda=tuple(filter(None, (coredns, *kubernetes, pins.load().helm))),
        elements=pinned,
        programs=programs,
        images=images,
    )
    return Inputs(resolved, bundled, site, config)


def _packages(*sources: elements.Source) -> set[str]:
    return {name for source in sources for name in source.packages()}


def _kubernetes(asked: str | None, config: BuildFile) -> tuple[str, tuple[CondaPackage, ...]]:
    if not config.kubernetes.downloads:
        packages = pins.kubernetes(asked or DEFAULT_KUBERNETES)
        return packages[0].version, packages
    match = re.fullmatch(r"v?(1\.(\d+)\.\d+)", asked or "")
    if not match or int(match[2]) < _OLDEST_MINOR:
        message = f"Programs of your own need their whole version, 1.{_OLDEST_MINOR}.0 or later."
        fix = "Set kubernetes.version in the build file, such as 1.35.0."
        raise Failure(Finding(Stage.INPUT, message, fix, field="kubernetes.version", found=asked))
    return match[1], ()


def _given(
    path: Path, config: BuildFile, asked: str | None, wanted: set[str], site: tuple[Element, ...]
) -> Lock:
    given = lock.load(path)
    problems = list(site_downloads.disagreements(given, config))
    if missing := sorted(wanted - {package.name for package in given.debian}):
        problems.append(f"The elements ask for {', '.join(missing)}, which the lock does not hold.")
    if site != given.elements:
        locked, found = (", ".join(f"{e.name} ({e.sha256[:12]})" for e in s) for s in (given.elements, site))
        problems.append(
            f"The lock's site elements are {locked or 'none'}; --element gives {found or 'none'}."
        )
    if asked and asked.removeprefix("v") not in (given.kubernetes, given.kubernetes.rpartition(".")[0]):
        problems.append(f"The lock is for Kubernetes {given.kubernetes}, not {asked}.")
    if problems:
        fix = "Give what the lock was made with, or leave out --lock to make a new one."
        raise Failure(*(Finding(Stage.INPUT, problem, fix, file=str(path)) for problem in problems))
    return given
