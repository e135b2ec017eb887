"""What the lab sees of a worker for itself, and a fault that the product must name."""

import json

from ....core.findings import Owner
from ...lab.scenario_state import Bench, expect
from ...scenarios.scenario import ADMIN_CONF
from ..handover import LOOK_SECONDS, all_ready, blamed

_KEYS = "find /etc/kubernetes /run/omnia-guest -name '*.key' -o -name '*admin.conf' -o -name 'bootstrap-*'"
_KEYS += " -o -name 'encryption.yaml' -o -name kubeadm.yaml"


def registered(bench: Bench) -> str:
    listed = bench.shell(bench.seats[0], f"kubectl --kubeconfig {ADMIN_CONF} --cache-dir= get nodes -o json")
    nodes = {node["metadata"]["name"]: node for node in json.loads(listed)["items"]}
    for seat in bench.of_group:
        node = nodes.get(str(seat.guest.node.address))
        expect(node, f"kubectl lists {', '.join(nodes)}, and not {seat.name}")
        assert node
        states = {each["type"]: each["status"] for each in node["status"]["conditions"]}
        expect(states.get("Ready") == "True", f"kubectl shows {seat.name} with Ready {states.get('Ready')}")
        roles = [name for name in node["metadata"]["labels"] if name.startswith("node-role.")]
        taints = node["spec"].get("taints", [])
        expect(not roles and not taints, f"{seat.name} has the roles {roles} and the taints {taints}")
    return "kubectl lists each worker as Ready, with no role and no taint"


def holds_no_key(bench: Bench) -> str:
    expect(bench.shell(bench.seats[0], _KEYS).split(), "the search finds no key on the control plane either")
    for seat in bench.of_group:
        found = bench.shell(seat, _KEYS).split()
        expect(not found, f"{seat.name} holds {' '.join(found)}")
    return "no worker holds a key of the cluster's, an administrator's login or a join token"


def kubelet_stopped(bench: Bench) -> str:
    seat, group = bench.of_group[0], bench.scenario.group
    bench.shell(seat, "systemctl stop kubelet")
    blamed(
        bench.ask("status", LOOK_SECONDS, group=group), 7, Owner.CLUSTER_ADMINISTRATOR, seat.name, "services"
    )
    bench.shell(seat, "systemctl start kubelet")
    patience = f"--wait={bench.plan.patience(LOOK_SECONDS):g}"
    reply = bench.ask("configure", LOOK_SECONDS * 2, patience, group=group)
    expect(reply.body.get("changes") == [], f"{reply}\nA second `configure` must change nothing.")
    return f"`status` exited 7 and named {seat.name}; once it ran again, {all_ready(bench, reply)}"


CHECKS = {
    "worker-registered": registered,
    "worker-holds-no-key": holds_no_key,
    "kubelet-stopped": kubelet_stopped,
}
