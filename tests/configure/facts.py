"""What is read in a node, for each state that one can be in."""

from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from omnia_guest.configure.guests.guest import Guest
from omnia_guest.configure.guests.observed import Address, Claim, CloudInit, Host, KubernetesState, Readings
from omnia_guest.inventory.site import Node
from omnia_guest.profiles.guest import GuestManifest

from tests.configure.readings import GOOD_HARDWARE

VIP = "127.0.0.100"
SETTINGS = {"cluster.name": "ours", "cluster.vip": VIP}


@cache
def authority(cluster):
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=kubernetes")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=3650))
    return draft.sign(key, None).public_bytes(Encoding.PEM).decode()


def address(number):
    return f"127.0.0.{10 + number}"


def host(number, *, vip=False, version="1.34.3", build_id="b"):
    about = {"build_id": build_id, "profile": "p", "profile_version": "1", "image_repository": "r"}
    manifest = GuestManifest(**about, kubernetes_version=version, images={"etcd": "r/etcd:3.5.16-0"})
    nic = {"interface": "eth0", "mac": f"52:54:00:00:00:0{number}", "mtu": 1500, "prefix": 24}
    name = f"kcp{number}"
    return Host(
        **{"hostname": name, "machine_id": name, "boot_id": name, "host_keys": [name]},
        **{"swap": [], "nameservers": [], "manifest": manifest.model_dump_json()},
        addresses=[Address(**nic, address=each) for each in (address(number), *[VIP] * vip)],
        cloud_init=CloudInit(state="done", datasource="DataSourceNoCloud"),
    )


def kubernetes(stage=None, *, founder=False, ca="ours", settings=SETTINGS, started=None):
    """With no stage, a blank node. `unclaimed` is one that someone else ran kubeadm on."""
    started = stage not in (None, "started") if started is None else started
    claim = stage not in (None, "unclaimed") and Claim(settings=settings, founder=founder, stage=stage)
    return KubernetesState(
        claim=claim.model_dump_json() if claim else None,
        certificates={"ca.crt": authority(ca)} if stage else {},
        manifests=["etcd"] * started,
        **dict.fromkeys(("kubelet_configured", "kubelet_enrolled", "etcd_data"), started),
    )


def guests(*states, vip=None, **more):
    """kcp1 and so on. They have no connection, so a decision that used one would fail."""

    def one(number, state):
        seen = host(number, vip=number == vip, **more)
        readings = Readings(host=seen, hardware=GOOD_HARDWARE, clock_offset=0, clock_error=0)
        node = Node(hostname=seen.hostname, address=address(number))
        return Guest(node, seen.hostname, None, None, readings, state)

    return [one(number, state) for number, state in enumerate(states, 1)]
