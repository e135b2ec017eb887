"""A worker VM joins a control plane of the same disk."""

from ..hardware import Hardware
from ..scenario import Scenario

ONE_WORKER = Scenario(
    name="one-worker",
    summary="A guest joins a control plane as a worker, runs a pod, and is named when its kubelet stops.",
    group="service_kube_node",
    control_plane=1,
    guests=[Hardware(), Hardware(secure_boot=True)],
    checks=[
        *("boot", "secure-boot", "root-grown", "no-failed-unit", "clones-differ", "confined", "configure"),
        *("configure-group", "hardware-as-declared", "worker-registered", "worker-holds-no-key"),
        *("kubelet-stopped", "undisturbed", "console"),
    ],
)
# The disk's hardware is for the first group's full suite to cover.
SUITES = {"smoke": [ONE_WORKER], "full": [ONE_WORKER]}
