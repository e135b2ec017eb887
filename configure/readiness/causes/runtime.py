"""Causes in containerd, and in the services that every node runs."""

from dataclasses import replace

from ...onguest.pods import SERVICES
from ..facts import Facts, NodeFacts
from .rule import CONFIGURE, NODE, PODS, VIP, Seen, of_node, quote, said, seen

_CONFIG = "/etc/containerd/config.toml"
_RESTART = "`systemctl restart containerd kubelet`"


@of_node(
    "service-stopped",
    "A service that the node needs does not run.",
    "If nobody stopped it on purpose, run `systemctl unmask {units}` and `systemctl enable --now {units}` in "
    "the guest. Nothing was restarted.",
    NODE,
)
def service_stopped(facts: Facts, node: NodeFacts) -> Seen | None:
    # Until then, `configure` starts them itself.
    due = dict.fromkeys(SERVICES, node.joined) | {"keepalived": node.configured}
    states = {name: node.machine.units[name].state for name in SERVICES}
    stopped = {n: s for n, s in states.items() if s == "masked" or (due[n] and s in ("inactive", "failed"))}
    words = ", ".join(f"{name} is {state}" for name, state in stopped.items())
    only = VIP | {"services"} if [*stopped] == ["keepalived"] else None
    return replace(seen(f"{words}.", units=stopped), only=only) if stopped else None


@of_node("service-disabled", "A service would not start at the next boot.", CONFIGURE, (), "ours")
def service_disabled(facts: Facts, node: NodeFacts) -> Seen | None:
    units = {name: node.machine.units[name] for name in SERVICES}
    names = [name for name, unit in units.items() if unit.state == "active" and not unit.enabled]
    return seen(f"Not enabled: {', '.join(names)}.") if node.configured and names else None


@of_node(
    "network-files-changed",
    "A file that `configure` wrote for the VIP or the pod network was changed or removed.",
    CONFIGURE,
    VIP | PODS | {"services", "node_ready", "routes-stopped", "rules-flushed", "service-stopped"},
    "ours",
)
def network_files_changed(facts: Facts, node: NodeFacts) -> Seen | None:
    names = node.machine.altered
    return seen(f"Those of: {', '.join(names)}.") if names else None


@of_node(
    "containerd-config-invalid",
    "containerd cannot read its configuration.",
    f"Correct {_CONFIG} at the place that it names. Then run {_RESTART} in the guest.",
    NODE | {"service-stopped"},
)
def containerd_config_invalid(facts: Facts, node: NodeFacts) -> Seen | None:
    error = node.machine.runtime.error
    return seen(f"\ncontainerd says: {error}") if error else None


@of_node(
    "cri-disabled",
    "containerd's CRI plugin is off, as Docker's packages leave it, so the kubelet has no runtime.",
    f"In the guest, run `sed -i /^disabled_plugins/d {_CONFIG}` and {_RESTART}.",
    NODE,
)
def cri_disabled(facts: Facts, node: NodeFacts) -> Seen | None:
    if not (names := node.machine.runtime.disabled):
        return None
    return seen(
        f"disabled_plugins has {names[0]}.{quote('kubelet', said(node, 'kubelet', 'RuntimeService'))}"
    )


@of_node(
    "cgroup-driver",
    "containerd and the kubelet use different cgroup drivers, so new pods fail or keep restarting.",
    f"Set `SystemdCgroup = {{value}}` in runc's options in {_CONFIG}. Then run {_RESTART} in the guest.",
    NODE,
)
def cgroup_driver(facts: Facts, node: NodeFacts) -> Seen | None:
    runtime, kubelet = node.machine.runtime.cgroup_driver, node.machine.cgroup_driver or facts.cgroup_driver
    if runtime in (None, kubelet):
        return None
    words = quote("kubelet", said(node, "kubelet", "cgroupsPath"))
    value = str(kubelet == "systemd").lower()
    return seen(f"containerd has {runtime}, and the kubelet {kubelet}.{words}", value=value)


@of_node(
    "sandbox-image",
    "containerd starts each pod from an image that it cannot get.",
    f"Set sandbox_image to {{image}} in {_CONFIG}. Then run {_RESTART} in the guest.",
    NODE,
    "explaining",
)
def sandbox_image(facts: Facts, node: NodeFacts) -> Seen | None:
    named, found = node.machine.runtime.sandbox_image, said(node, "kubelet", "failed to get sandbox image")
    if not found or named in (None, node.bundled["pause"]):
        return None
    return seen(f"sandbox_image is {named}.{quote('kubelet', found)}", image=node.bundled["pause"])


@of_node(
    "images-missing", "containerd lacks images of the disk, which no registry has.", CONFIGURE, NODE, "ours"
)
def images_missing(facts: Facts, node: NodeFacts) -> Seen | None:
    held = node.machine.images
    gone = [name for name in node.bundled.values() if held is not None and name not in held]
    return seen(f"It lacks {', '.join(gone)}.") if node.joined and gone else None
