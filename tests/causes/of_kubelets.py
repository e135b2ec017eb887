"""Harm to containerd, the kubelet, and the files from which it runs the control plane."""

import json
import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.causes.of_hosts import with_new_probe
from tests.causes.stage import Scene

CONFIG = "/etc/containerd/config.toml"
MANIFESTS = "/etc/kubernetes/manifests"
PEM = "/var/lib/kubelet/pki/kubelet-client-current.pem"
WRONG_DRIVER = f"sed -i '/SystemdCgroup/s/false/true/' {CONFIG}; systemctl restart containerd"
NEW_SANDBOX = f"""cd {MANIFESTS}; mv kube-scheduler.yaml ..
while pgrep -x kube-scheduler; do sleep 0.3; done; sleep 3; mv ../kube-scheduler.yaml ."""
# The scheduler's next start meets it.
SQUATTER = """systemctl stop kubelet; pkill -x kube-scheduler
while pgrep -x kube-scheduler; do sleep 0.2; done
systemd-run --unit squatter python3 -m http.server --bind 127.0.0.1 -d /var/empty 10259
until ss -ltn | grep :10259; do sleep 0.2; done; systemctl start kubelet"""
POWER_CUT = f"""cd /etc/kubernetes
truncate -s 0 /var/lib/kubelet/config.yaml kubelet.conf manifests/kube-apiserver.yaml scheduler.conf
rm pki/sa.key pki/etcd/peer.crt .cluster_initialized hardening/admission.yaml manifests/etcd.yaml {PEM}
systemctl restart kubelet"""


def set_driver(site, victim):
    setting = re.search(r"`(SystemdCgroup = \w+)`", site.fix)[1]
    victim.sh(f"sed -i 's/SystemdCgroup = .*/{setting}/' {CONFIG}")


def set_sandbox(site, victim):
    image = re.search(r"sandbox_image to (\S+)", site.fix)[1]
    victim.sh(f"""sed -i 's|sandbox_image = .*|sandbox_image = "{image}"|' {CONFIG}""")


def end_kubelets_certificate(site, victim):
    """As after a year with the VM off."""
    held, now = victim.sh(f"cat {PEM}").stdout, datetime.now(UTC)
    old = x509.load_pem_x509_certificate(held.encode())
    signer = serialization.load_pem_private_key(
        victim.sh("cat /etc/kubernetes/pki/ca.key").stdout.encode(), None
    )
    times = now - timedelta(days=366), now - timedelta(days=1)
    draft = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 7, *times, list(old.extensions)
    )
    ended = draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    victim.sh(
        f"cat >{PEM}; systemctl restart kubelet", input=ended + held.rpartition("CERTIFICATE-----\n")[2]
    )
    (error,) = site.fails(7, "certs", "check").errors
    assert error["node"] == victim.name and "kubelet-client-current.pem" in error["message"]


def end_certificates(site, victim):
    brief = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration"}
    brief |= {"kubernetesVersion": "v1.34.0", "certificateValidityPeriod": "1s"}
    place = {"apiVersion": brief["apiVersion"], "kind": "InitConfiguration"}
    place["localAPIEndpoint"] = {"advertiseAddress": victim.address}
    config = f"{json.dumps(place)}\n---\n{json.dumps(brief)}"
    victim.sh("cat >/tmp/brief && kubeadm certs renew all --config /tmp/brief && sleep 2", input=config)


def delete_node(site, victim):
    victim.kubectl(f"delete node {victim.address}")


def register_bare(site, victim):
    delete_node(site, victim)
    victim.sh(f"systemctl restart kubelet; kubectl wait --for create --timeout 5m node/{victim.address}")


def is_a_control_plane(site, victim):
    taints = victim.kubectl(f"get node {victim.address} -o jsonpath={{.spec.taints[*].key}}")
    assert taints == "node-role.kubernetes.io/control-plane"
    assert site.ok("status", "--wait", 400, "--settle", 0)["workers"] == []


SCENES = [
    Scene("service-stopped", "systemctl stop containerd", "containerd is inactive", shows="services"),
    Scene("service-disabled", "systemctl disable kubelet", "Not enabled: kubelet"),
    Scene(
        "network-files-changed",
        "rm /etc/cni/net.d/10-*; echo >/etc/keepalived/keepalived.conf",
        "keepalived, bridge",
    ),
    Scene(
        "containerd-config-invalid",
        f"echo '[plugins' >>{CONFIG}; systemctl restart containerd || :",
        "containerd says: .*toml",
        by_hand=f"sed -i '$d' {CONFIG}",
        shows="services",
    ),
    Scene(
        "cri-disabled",
        f"""sed -i '1i disabled_plugins = ["io.containerd.grpc.v1.cri"]' {CONFIG}
        systemctl restart containerd kubelet""",
        "kubelet says: .*RuntimeService",
    ),
    Scene(
        "cgroup-driver",
        f"{WRONG_DRIVER}\n{NEW_SANDBOX}",
        "containerd has systemd, and the kubelet cgroupfs.*kubelet says: .*cgroupsPath",
        by_hand=set_driver,
        shows="static_pods",
    ),
    Scene(
        "sandbox-image",
        with_new_probe(
            f"""sed -i 's|sandbox_image = .*|sandbox_image = "127.0.0.1:9/pause:3.8"|' {CONFIG}
            systemctl restart containerd"""
        ),
        "kubelet says: .*failed to get sandbox image",
        by_hand=set_sandbox,
        shows="probe_pod",
    ),
    Scene(
        "images-missing",
        with_new_probe("ctr -n k8s.io images ls -q | grep /probe: | xargs ctr -n k8s.io images rm"),
        "It lacks .*/probe:",
        shows="probe_pod",
    ),
    Scene("files-missing", POWER_CUT, "sa.key", shows="services"),
    Scene("certificate-unreadable", "echo moved >/etc/kubernetes/pki/apiserver.crt", "pki/apiserver.crt"),
    Scene(
        "kubelet-settings",
        "echo 'maxPods: many' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet",
        "kubelet says: .*maxPods",
    ),
    Scene(
        "kubelet-flag",
        "echo KUBELET_EXTRA_ARGS=--network-plugin=cni >/etc/default/kubelet; systemctl restart kubelet",
        "unknown flag: --network-plugin",
        by_hand="rm /etc/default/kubelet",
    ),
    Scene("manifest-copy", f"cd {MANIFESTS}; cp kube-apiserver.yaml kube-apiserver.yaml.bak", r"yaml\.bak"),
    Scene(
        "manifest-invalid",
        f"printf '\\t- --v=2\\n' >>{MANIFESTS}/kube-scheduler.yaml; systemctl restart kubelet",
        "kubelet says: .*kube-scheduler.yaml",
    ),
    Scene(
        "program-flag",
        f"sed -i '/- kube-apiserver$/a\\    - --insecure-port=0' {MANIFESTS}/kube-apiserver.yaml",
        "kube-apiserver says: .*unknown flag: --insecure-port",
        shows="readyz",
    ),
    Scene(
        "port-taken", SQUATTER, "python3, process .*address already in use", by_hand="systemctl stop squatter"
    ),
    Scene("node-deleted", delete_node, "There is no Node", tidy=is_a_control_plane, shows="membership"),
    Scene("node-unmarked", register_bare, "has no label", tidy=is_a_control_plane, shows="membership"),
    Scene("kubelet-certificate-ended", end_kubelets_certificate, "ended on .*kubelet says: .*expired"),
    Scene("certificates-ended", end_certificates, "admin.conf, apiserver", shows="readyz"),
    Scene(
        "unknown",
        "pkill -STOP -x kube-apiserver",
        "Its API server is not ready: .*timed out.*The cause is unknown",
        by_hand="pkill -CONT -x kube-apiserver",
        follows=False,
    ),
]
