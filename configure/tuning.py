"""Deadlines, and the few Kubernetes settings that depend on where the guests run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    poll: float = 0.3
    beat: float = 1  # how often we tell a guest that we are still there
    lease: float = 20  # silence after which either side gives the other up
    request: float = 10  # one API request
    probe: float = 2  # one connection between nodes or pods
    command: float = 300  # one program in the guest
    start: float = 240  # a component coming up, or cloud-init finishing
    ready: float = 180  # readiness after a change
    recheck: float = 20  # readiness when nothing was changed
    crash: float = 15  # a container that exits sooner than this has crashed
    crashes: int = 2  # restarts after which that is a loop
    clock_skew: float = 2
    vip_check: int = 1


@dataclass(frozen=True)
class Tuning:
    pace: Pace = Pace()
    ignored_preflight: tuple[str, ...] = ()
    # Flags, by program.
    arguments: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    container_patch: Mapping[str, Any] = field(default_factory=dict)
    kubelet: Mapping[str, Any] = field(default_factory=dict)
    kube_proxy: Mapping[str, Any] = field(default_factory=dict)
    kubeadm_timeouts: Mapping[str, str] = field(default_factory=dict)
    # systemd settings for containerd and the kubelet. Pods inherit containerd's.
    service: Mapping[str, str] = field(default_factory=dict)


_LEASES = {
    "leader-elect-lease-duration": "240s",
    "leader-elect-renew-deadline": "200s",
    "leader-elect-retry-period": "20s",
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
        "startupProbe": {"periodSeconds": 20, "timeoutSeconds": 60, "failureThreshold": 60},
        "livenessProbe": {"periodSeconds": 60, "timeoutSeconds": 60, "failureThreshold": 10},
        "readinessProbe": {"periodSeconds": 20, "timeoutSeconds": 60, "failureThreshold": 6},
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
