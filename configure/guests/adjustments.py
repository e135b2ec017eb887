"""The deadlines and the few Kubernetes settings that depend on where the guests run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..ssh.remote import Pace

# kubeadm first asks a new pod after 10 s, and then every 10 s. This gives it the same 250 s in all.
_PROMPT = {"startupProbe": {"initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 250}}


@dataclass(frozen=True)
class Tuning:
    pace: Pace = field(default_factory=Pace)
    ignored_preflight: tuple[str, ...] = ()
    # Flags, by program.
    arguments: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    container_patch: Mapping[str, Any] = field(default_factory=lambda: _PROMPT)
    kubelet: Mapping[str, Any] = field(default_factory=dict)
    kube_proxy: Mapping[str, Any] = field(default_factory=dict)
    kubeadm_timeouts: Mapping[str, str] = field(default_factory=dict)
    # systemd settings for containerd and the kubelet. Pods inherit containerd's.
    service: Mapping[str, str] = field(default_factory=dict)


_LEASES = {
    "leader-elect-lease-duration": "240s",
    "leader-elect-renew-deadline": "200s",
    "leader-elect-retry-period": "5s",
}
# For emulated guests, which are ten or more times slower: with the defaults, probes kill healthy pods.
PATIENT = Tuning(
    pace=Pace(
        poll=8,  # each look costs an emulated guest most of a second
        beat=10,
        lease=120,
        request=60,
        probe=20,
        command=900,
        start=900,
        ready=900,
        recheck=120,
        crash=20,
        crashes=4,
        clock_skew=10,
        vip_check=20,
        doubt=240,
    ),
    arguments={
        "etcd": {"heartbeat-interval": "1000", "election-timeout": "20000"},
        "kube-apiserver": {"etcd-healthcheck-timeout": "30s", "etcd-readycheck-timeout": "30s"},
        "kube-controller-manager": {**_LEASES, "node-monitor-grace-period": "5m"},
        "kube-scheduler": _LEASES,
        "kubelet": {"housekeeping-interval": "60s"},
    },
    environment={"GOGC": "400", "GODEBUG": "asyncpreemptoff=1"},
    # Emulation pays most for context switches and signals, and Go's runtime makes thousands a second.
    service={
        "TimerSlackNSec": "10ms",
        "CPUSchedulingPolicy": "batch",
        "Environment": "GOGC=400 GODEBUG=asyncpreemptoff=1",
    },
    container_patch={
        "startupProbe": {"periodSeconds": 4, "timeoutSeconds": 60, "failureThreshold": 300},
        "livenessProbe": {"periodSeconds": 60, "timeoutSeconds": 60, "failureThreshold": 10},
        "readinessProbe": {"periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 12},
    },
    kubelet={"runtimeRequestTimeout": "10m", "nodeStatusUpdateFrequency": "20s"},
    kubeadm_timeouts={
        "discovery": "10m",
        "etcdAPICall": "8m",
        "kubeletHealthCheck": "8m",
        "kubernetesAPICall": "4m",
        "tlsBootstrap": "12m",
    },
)


def for_adjustments(patience: bool, one_vcpu: bool) -> Tuning:
    tuning = PATIENT if patience else Tuning()
    return replace(tuning, ignored_preflight=("NumCPU",)) if one_vcpu else tuning
