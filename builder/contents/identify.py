"""Say what each thing that syft found really is: its true version, supplier, licence and source."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from ...evidence.statements.components import DISK, NO_LICENCE, Component, Lookup
from ..debian import copyright, dpkg
from ..sources import bundled
from ..sources.lock import CondaPackage, Lock
from .syft import Image, Json

DEBIAN = "Debian:13"
KUBERNETES = "k8s.io/kubernetes"
_COREDNS = "github.com/coredns/coredns"
HELM = "/usr/bin/helm"
_PACKAGE_OF = {
    "helm": bundled.HELM_PACKAGE,
    "coredns": "coredns",
    "kubectl": "kubernetes-client",
    **dict.fromkeys(("kubeadm", "kubelet", "kube-proxy"), "kubernetes-node"),
}
_NO_VERSION = ("", "UNKNOWN", "(devel)")


@dataclass(frozen=True)
class Place:
    """The disk, or one image in it."""

    name: str
    root: Path  # the disk's tree
    lock: Lock
    distro: Json
    ours: bool  # false in a site's image, of whose contents the lock says nothing

    def component(self, artifact: Json) -> Component | None:
        """None for a program that a Debian package stands for."""
        if artifact["type"] == "deb":
            return self._deb(artifact)
        if artifact["type"] == "go-module":
            return self._module(artifact)
        return None if self.ours else self._other(artifact)

    def _deb(self, artifact: Json) -> Component:
        name, version, details = artifact["name"], artifact["version"], artifact["metadata"]
        source, source_version = details.get("source") or name, details.get("sourceVersion") or version
        locked = self.ours and any((each.name, each.version) == (name, version) for each in self.lock.debian)
        notice = dpkg.notice(self.root, name) if self.ours else None
        release = self.distro.get("versionID", "").partition(".")[0]
        lookup = Lookup(ecosystem=f"Debian:{release}", name=source, version=source_version)
        return Component(
            purl=artifact["purl"] or _generic(name, version),
            kind="deb",
            name=name,
            version=version,
            origin="debian" if locked else "site",
            places=[self.name],
            lookup=lookup if release and self.distro.get("id") == "debian" else None,
            licence=copyright.expression(notice, source) if notice else _stated(artifact),
            source=f"apt-get source {source}={source_version}",
        )

    def _module(self, artifact: Json) -> Component | None:
        name, version, licence = artifact["name"], artifact["version"], _stated(artifact)
        program = PurePosixPath(artifact["locations"][0]["path"])
        locked = self.ours and program.name in (*bundled.PROGRAMS, "coredns")
        package = self._conda_package(program.name) if locked else None
        if self.name == DISK and str(program) == HELM:
            package = self._conda_package(program.name)
            if package and name.startswith("helm.sh/helm/"):  # which calls itself (devel)
                version, licence = f"v{package.version}", package.license or licence
        # Our images hold nothing but the locked programs and Debian's.
        from_debian = self.ours and not locked and (self.name != DISK or dpkg.owns(self.root, program))
        if locked and (true := self._locked_version(name, version)):
            version, licence = true, (package and package.license) or licence
        if version in _NO_VERSION:
            if from_debian:
                return None
            version = ""
        number = re.sub(r"^(go|v)|\s.*", "", version)
        spelled = quote(number if name == "stdlib" else version)
        return Component(
            purl=f"pkg:golang/{quote(name)}@{spelled}".removesuffix("@"),
            kind="go-module",
            name=name,
            version=version,
            origin="conda-forge" if package else "debian" if from_debian else "site",
            places=[self.name],
            lookup=Lookup(ecosystem="Go", name=name, version=number) if version else None,
            licence=licence,
            source=f"Go's release {version}" if name == "stdlib" else f"go mod download {name}@{version}",
        )

    def _other(self, artifact: Json) -> Component:
        name, version = artifact["name"], artifact["version"]
        return Component(
            purl=artifact.get("purl") or _generic(name, version),
            kind=artifact["type"],
            name=name,
            version=version,
            origin="site",
            places=[self.name],
            licence=_stated(artifact),
            source="the image's publisher",
        )

    def _conda_package(self, program: str) -> CondaPackage | None:
        own = {each.name for each in self.lock.programs}
        if program in bundled.PROGRAMS and {program, bundled.ARCHIVE} & own:
            return None
        name = _PACKAGE_OF.get(program, "kubernetes-server")
        return next((each for each in self.lock.conda if each.name == name), None)

    def _locked_version(self, module: str, said: str) -> str | None:
        """conda-forge's builds call themselves v0.0.0, which every advisory ever written would match."""
        if module == KUBERNETES:
            return f"v{self.lock.kubernetes}"
        if module == _COREDNS:
            return f"v{self.lock.version_of('coredns')}"
        # The libraries in Kubernetes' own tree are published as v0.MINOR.PATCH.
        if module.startswith("k8s.io/") and said in (*_NO_VERSION, "v0.0.0"):
            return f"v0.{self.lock.kubernetes.partition('.')[2]}"
        return None


def compiled_in(name: str, version: str, holder: Component) -> Component:
    return Component(
        purl=f"pkg:deb/debian/{quote(name)}@{quote(version)}?arch=source&distro=debian-13",
        kind="deb-source",
        name=name,
        version=version,
        origin=holder.origin,
        places=holder.places,
        lookup=Lookup(ecosystem=DEBIAN, name=name, version=version),
        source=f"apt-get source {name}={version}",
    )


def conda(package: CondaPackage) -> Component:
    return Component(
        purl=f"pkg:conda/{package.name}@{package.version}?build={package.build}&channel={package.channel}",
        kind="conda",
        name=package.name,
        version=package.version,
        origin="conda-forge",
        places=[DISK],
        licence=package.license or NO_LICENCE,
        source=f"the recipe in info/recipe of {package.filename}, on {package.channel}",
    )


def image(found: Image, *, ours: bool) -> Component:
    repository, _, tag = found.name.rpartition(":")
    qualifiers = f"repository_url={quote(repository)}&tag={quote(tag)}"
    return Component(
        purl=f"pkg:oci/{found.key}@{quote(found.digest, '')}?{qualifiers}",
        kind="image",
        name=repository,
        version=tag,
        origin="debian" if ours else "site",  # ours adds nothing to what its suppliers vouch for
        places=[DISK],
        source="that of each of its components" if ours else "the image's publisher",
    )


def _generic(name: str, version: str) -> str:
    return f"pkg:generic/{quote(name, '')}@{quote(version, '')}"


def _stated(artifact: Json) -> str:
    """The licences that syft found, for a package whose notice is not on the disk."""
    stated, name = artifact.get("licenses") or [], artifact["name"]
    terms = {each["spdxExpression"] or copyright.reference(name, each["value"]) for each in stated}
    return copyright.all_of(terms) or NO_LICENCE
