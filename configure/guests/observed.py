"""What `onguest` reads in a guest, typed."""

import hashlib
from datetime import UTC, datetime
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import Field, ValidationError

from ...core.documents import Model
from ..onguest.kube import KUBELET_CLIENT

CLAIM = "/var/lib/omnia-guest/claim.json"
GROUP_KEY = "node.group"  # among a claim's settings, but for the control plane


class Address(Model):
    interface: str
    mac: str
    mtu: int
    address: str
    prefix: int


class CloudInit(Model):
    state: Literal["absent", "running", "done"]
    datasource: str | None = None
    errors: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)


class Host(Model):
    hostname: str
    machine_id: str
    boot_id: str
    host_keys: list[str]
    manifest: str | None
    swap: list[str]
    nameservers: list[str]
    addresses: list[Address]
    cloud_init: CloudInit

    def holding(self, address: str) -> Address | None:
        return next((entry for entry in self.addresses if entry.address == address), None)


class Agent(Model):
    port: bool
    commands: list[list[str]]
    config: str
    unit: str


class Hardware(Model):
    os_release: str
    arch: str
    efi: bool
    secure_boot: bool | None
    pci: list[dict[str, str]]
    disk_drivers: list[str]
    seed_drivers: list[str] | None
    disk_bytes: int | None
    root_bytes: int
    cpuinfo: str
    vcpus: int | None
    memory_bytes: int
    agent: Agent


class Readings(Model):
    host: Host
    hardware: Hardware
    clock_offset: float  # the guest's clock less ours
    clock_error: float  # by how much that may be off


class Claim(Model):
    """Written before kubeadm first runs on a node: the cluster it is meant for, and how far it got."""

    format: Literal[1] = 1
    settings: dict[str, str]
    founder: bool
    stage: Literal["started", "joined", "configured"]


class KubernetesState(Model):
    claim: str | None
    certificates: dict[str, str]
    manifests: list[str]
    kubelet_configured: bool
    kubelet_enrolled: bool
    etcd_data: bool
    hardened: bool = False
    kubelet_certificate: str = ""

    @property
    def ever_started(self) -> bool:
        """Until then, all that kubeadm left can be made again."""
        return bool(self.manifests or self.kubelet_configured or self.etcd_data)

    @property
    def blank(self) -> bool:
        return not (self.ever_started or self.kubelet_enrolled or "ca.crt" in self.certificates)

    def read_claim(self) -> Claim | None:
        try:
            return Claim.model_validate_json(self.claim or "")
        except ValidationError:
            return None

    @property
    def authority(self) -> str | None:
        """The cluster CA's public key, as kubeadm pins it."""
        if not (certificate := _certificate(self.certificates.get("ca.crt", ""))):
            return None
        key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return f"sha256:{hashlib.sha256(key).hexdigest()}"

    @property
    def expiries(self) -> dict[str, datetime]:
        """The kubelet renews its own by nine tenths of its life, so that one counts only from then on."""
        parsed = {name: _certificate(text) for name, text in sorted(self.certificates.items())}
        if own := _certificate(self.kubelet_certificate):
            begin, end = own.not_valid_before_utc, own.not_valid_after_utc
            if datetime.now(UTC) > end - (end - begin) / 10:
                parsed[KUBELET_CLIENT.name] = own
        return {name: found.not_valid_after_utc for name, found in parsed.items() if found}


class ControlPlanePod(Model):
    name: str
    running: bool
    log: str
    restarts: int
    lived: float
    lines: list[str]


def _certificate(text: str) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(text.encode())
    except ValueError:
        return None
