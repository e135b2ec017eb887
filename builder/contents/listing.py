"""Merge what syft found on the disk and in its images into one list of components."""

from dataclasses import dataclass, field
from pathlib import Path

from ...core.findings import Failure, Finding, Stage
from ...evidence.components import DISK, Component
from .. import binaries, images
from ..lock import Lock
from . import dpkg, identify
from .syft import Image, Json


@dataclass
class Listing:
    root: Path
    lock: Lock
    components: dict[str, Component] = field(default_factory=dict)  # by package URL, as are the next two
    artifacts: dict[str, Json] = field(default_factory=dict)  # syft's own entries
    needs: set[tuple[str, str]] = field(default_factory=set)  # a dependency, and what depends on it

    def add_disk(self, found: Json) -> None:
        self._add_found(found, DISK, ours=True)
        for path in (f"/usr/bin/{name}" for name in binaries.NODE_PROGRAMS):
            if (self.root / path[1:]).exists():
                _require_kubernetes(found, path, path)
        status = dpkg.paragraphs((self.root / "var/lib/dpkg/status").read_text(encoding="utf-8"))
        installed = {dpkg.source_of(record) for record in status}
        holders = {each.name: each for each in self.components.values() if each.kind == "deb"}
        for record in status:
            if holder := holders.get(record["Package"]):
                for name, version in set(dpkg.built_using(record)) - installed:
                    self.needs.add((self._add(identify.compiled_in(name, version, holder)), holder.purl))
        for package in self.lock.conda:
            self._add(identify.conda(package))

    def add_image(self, image: Image) -> None:
        ours = image.key not in {each.key for each in self.lock.images}
        if ours and image.key in images.SERVERS:
            _require_kubernetes(image.found, f"/usr/local/bin/{image.key}", image.name)
        whole = self._add(identify.image(image, ours=ours))
        self.needs |= {(part, whole) for part in self._add_found(image.found, image.name, ours=ours)}

    def _add_found(self, found: Json, name: str, *, ours: bool) -> list[str]:
        place = identify.Place(name, self.root, self.lock, found.get("distro") or {}, ours)
        prefix, purls = "" if name == DISK else f"{name}:", {}
        for artifact in found["artifacts"]:
            if made := place.component(artifact):
                purls[artifact["id"]] = self._add(made)
                paths = self.artifacts.setdefault(made.purl, artifact | {"locations": []})["locations"]
                paths += [{"path": prefix + each["path"]} for each in artifact["locations"][:1]]
        for each in found["artifactRelationships"]:
            if each["type"] == "dependency-of" and each["parent"] in purls and each["child"] in purls:
                self.needs.add((purls[each["parent"]], purls[each["child"]]))
        return list(purls.values())

    def _add(self, made: Component) -> str:
        """A second copy adds only its place: one in a site's image does not make our package the site's."""
        if known := self.components.get(made.purl):
            made = known.model_copy(update={"places": list(dict.fromkeys(known.places + made.places))})
        self.components[made.purl] = made
        return made.purl


def _require_kubernetes(found: Json, path: str, shown_as: str) -> None:
    own = (each for each in found["artifacts"] if each["name"] == identify.KUBERNETES)
    if not any(each["locations"][0]["path"] == path for each in own):
        message = f"There is no Kubernetes module in {shown_as}, so the SBOM and the scan would leave it out."
        raise Failure(Finding(Stage.ARTIFACT, message, "Use a build that keeps Go's build information."))
