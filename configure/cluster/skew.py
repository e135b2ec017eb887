"""Kubernetes' version skew policy, as kubernetes.io/releases/version-skew-policy states it. Pure."""

import re
from collections.abc import Collection, Iterator, Mapping

from ...core.findings import Finding, Severity, Stage
from ...profiles.guest import GuestManifest

MOST_KUBELET_LAG = 3  # minor versions


def minor(version: str) -> int:
    """Kubernetes has only had the major version 1 and etcd, with it, 3."""
    return int(re.findall(r"\d+", version)[1])


def build_setting(wanted: int) -> str:
    return f"`omnia-release build --kubernetes 1.{wanted}` (kubernetes.version in a build file)"


def fits(worker: str, server: str) -> bool:
    return 0 <= minor(server) - minor(worker) <= MOST_KUBELET_LAG


def of_workers(worker: str, servers: Collection[str], who: str = "The workers") -> Iterator[Finding]:
    """A worker may reach any of the API servers, so it must fit them all."""
    ordered = sorted(servers, key=minor)
    if not (misfits := [server for server in ordered if not fits(worker, server)]):
        return
    newer = minor(worker) > minor(misfits[0])
    rule = "newer than" if newer else f"over {MOST_KUBELET_LAG} minor versions behind"
    yield Finding(
        Stage.INPUT,
        f"{who} run Kubernetes {worker} and the control plane {misfits[0]}. "
        f"A kubelet must not be {rule} an API server.",
        f"Use a release made with {build_setting(minor(worker))}, or change the workers' version.",
        field="workers.version",
        expected=f"1.{minor(ordered[-1]) - MOST_KUBELET_LAG} to 1.{minor(ordered[0])}",
        found=worker,
    )


def of_joining(worker: str, servers: Collection[str]) -> Iterator[Finding]:
    newest = max(servers, key=minor)
    if minor(worker) < minor(newest):
        message = (
            f"The workers run Kubernetes {worker} and the control plane {newest}. Those that have joined may "
            "stay, but kubeadm supports a new join only at the cluster's own minor version."
        )
        fix = f"Upgrade the workers, or use a release made with {build_setting(minor(worker))}."
        yield Finding(Stage.INPUT, message, fix, Severity.WARNING, field="workers.version", found=worker)


def of_stated(worker: str | None, servers: Collection[str]) -> list[Finding]:
    """For the workers' version in the site, if it states one."""
    return ([*of_workers(worker, servers)] or [*of_joining(worker, servers)]) if worker and servers else []


def of_joiners(joiners: Mapping[str, GuestManifest], members: Collection[GuestManifest]) -> Iterator[Finding]:
    """A new disk may be one minor version ahead of the oldest member, and never behind it."""
    for name, manifest in joiners.items():
        for program, version in _versions(manifest).items():
            oldest = min((_versions(each)[program] for each in members), key=minor)
            ahead = minor(version) - minor(oldest)
            if ahead in (0, 1):
                continue
            rule = "A cluster cannot go back" if ahead < 0 else "An upgrade goes one minor version at a time"
            if program == "Kubernetes":
                release = f"a release made with {build_setting(minor(oldest) + (ahead > 0))}"
            else:
                release = f"a release whose etcd image is 3.{minor(oldest) + (ahead > 0)}"
            yield Finding(
                Stage.INPUT,
                f"Its disk has {program} {version} and the cluster {oldest}. {rule}. Nothing was changed.",
                f"Have the VM re-created from {release}.",
                node=name,
                field=f"{program.lower()}_version",
                expected=oldest,
                found=version,
            )


def _versions(manifest: GuestManifest) -> dict[str, str]:
    return {"Kubernetes": manifest.kubernetes_version, "etcd": manifest.images["etcd"].rpartition(":")[2]}
