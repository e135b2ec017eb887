"""What a disk says about itself. The builder writes it, and `configure` reads it from the live guest."""

from typing import Literal

from pydantic import ConfigDict, Field

from ..core.documents import Model

MANIFEST_PATH = "/etc/omnia-guest/guest.json"


class GuestManifest(Model):
    # An older omnia-guest must still read the disks of a newer release.
    model_config = ConfigDict(extra="ignore")

    format: Literal[1] = 1
    build_id: str
    profile: str
    profile_version: str
    kubernetes_version: str  # without the "v"
    image_repository: str
    images: dict[
        str, str
    ]  # by short name (kube-apiserver, etcd, coredns, pause, probe...), the full reference
    # What the disk can serve: helm, nfs, iptables-proxy, omnia-tools. Older disks name none.
    features: list[str] = Field(default_factory=list)
