"""Workers of the same disk join a real cluster, under a release that has their record and both approvals."""

import pytest
from omnia_guest.core.findings import Owner

from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import as_a_vm, blamed, states
from tests.groups.sites import FLAG, GROUP, NOW, publish_for_workers, site_of

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def network(tree):
    with Network(tree) as network:
        network.add("kcp1", "kw1", loaded=True)
        publish_for_workers(network, tree)
        site_of(network).ok("configure", *NOW)
        yield network


def passed(report, node):
    return {each["name"] for each in report["checks"] if (each["node"], each["result"]) == (node, "passed")}


def test_a_worker_joins_through_a_kill_at_every_step_and_neither_group_undoes_the_other(network):
    server, worker = network.nodes
    site = site_of(network)
    assert states(site.ok("validate", *FLAG), "configuration") == ["unconfigured"]
    planned = site.ok("configure", *FLAG, "--dry-run")["changes"]
    assert worker.name not in server.kubectl("get nodes -o yaml")
    met = faults.killed_until_done(site, "configure", *FLAG, *NOW)
    assert {step for step, _ in met} == {f"{each['node']}: {each['change']}" for each in planned}

    again = site.ok("configure", *FLAG, *NOW)
    assert (again["changes"], states(again, "application")) == ([], ["ready"])
    assert passed(again, "kw1") >= {"ports", "node_ready", "kube_proxy", "service_dns", "pod_traffic"}
    own = site.ok("configure", *NOW)
    assert (own["changes"], [each["ready"] for each in own["workers"]]) == ([], [True])
    assert "bootstrap-token" not in server.kubectl("get secrets -A")
    assert not worker.sh("find /etc/kubernetes -name '*.key' -o -name '*admin.conf'").stdout


def test_a_node_of_one_group_is_not_taken_for_the_other(network):
    server, worker = network.nodes
    swapped = site_of(network, [server], [worker])
    assert ("kw1", "ownership") in blamed(swapped.run("configure"))
    assert ("kcp1", "ownership") in blamed(swapped.run("configure", *FLAG))


def test_a_lone_worker_is_compared_with_the_control_plane(network):
    server_id = network.nodes[0].sh("cat /etc/machine-id").stdout.strip()

    def amend(node, readings):
        """A late clone of the control plane's VM. A container has no clock of its own."""
        clone = {"clock_offset": -60.0, "host": readings.host.model_copy(update={"machine_id": server_id})}
        return as_a_vm(node, readings.model_copy(update=clone if node.hostname == "kw1" else {}))

    ran = site_of(network).run("validate", *FLAG, amend=amend)
    assert blamed(ran) == {("kw1", "clock"), ("kw1", "machine_id")}
    assert any("is -60.0 s from the other nodes'" in each["message"] for each in ran.errors)


@pytest.mark.slow
def test_a_lone_worker_s_mtu_is_tried_against_the_control_plane(network):
    server, worker = network.nodes
    server.sh("ip link set eth0 mtu 9000")
    try:
        (error,) = site_of(network, network={"mtu": 9000}).fails(6, "configure", *FLAG).errors
    finally:
        server.sh("ip link set eth0 mtu 1500")
    assert "kcp1 answers its small packets" in error["message"] and "was undone" in error["message"]
    assert worker.sh("cat /sys/class/net/eth0/mtu").stdout.strip() == "1500"


def test_status_names_a_worker_whose_pods_are_cut_off(network):
    server, _ = network.nodes
    unit = f"omnia-guest-routes-{GROUP}"
    server.sh(f"systemctl stop {unit}; ip route | grep ' via ' | xargs -L1 ip route delete")
    try:
        assert ("kw1", "pod_traffic") in blamed(site_of(network).fails(7, "status", *FLAG))
    finally:
        server.sh(f"systemctl start {unit}")
    site_of(network).ok("status", *FLAG, "--wait", 120, *NOW)


@pytest.mark.slow
def test_settings_reach_a_worker_and_drift_is_named(network):
    _, worker = network.nodes
    keys = {"network": {"dns": ["10.77.0.1"], "mtu": 1400}}
    site = site_of(network, **keys, cluster={"extra_args": {"kubelet": {"max-pods": "77"}}})
    drift = {each["key"] for each in site.fails(6, "status", *FLAG, *NOW).json["drift"]}
    assert drift == {"network.dns", "network.mtu", "cluster.extra_args.kubelet"}
    site.ok("configure", *NOW)
    site.ok("configure", *FLAG, *NOW)
    assert site.ok("status", *FLAG, *NOW)["drift"] == []
    assert worker.sh("cat /sys/class/net/eth0/mtu").stdout.strip() == "1400"
    assert "--max-pods=77" in worker.sh("pgrep -a kubelet").stdout
    for flag in ((), FLAG):
        site_of(network).ok("configure", *flag, *NOW)
    assert "max-pods" not in worker.sh("pgrep -a kubelet").stdout


@pytest.mark.slow
def test_hardening_is_taken_from_a_worker_and_given_back(network):
    for wanted in (False, True):
        site = site_of(network, cluster={"hardening": wanted})
        (error,) = site.fails(6, "status", *FLAG, *NOW).errors
        assert f"`omnia-guest configure --group {GROUP}`" in error["fix"]
        site.ok("configure", *FLAG, *NOW)
        assert ("podPidsLimit" in network.nodes[1].sh("cat /var/lib/kubelet/config.yaml").stdout) == wanted
    site_of(network).ok("status", *FLAG, *NOW)


@pytest.mark.slow
def test_workers_are_added_replaced_and_removed(network):
    server, first = network.nodes
    (second,) = network.add("kw2", loaded=True)
    grown = site_of(network).ok("configure", *FLAG, *NOW)
    (traffic,) = (each for each in grown["checks"] if (each["node"], each["name"]) == ("kw1", "pod_traffic"))
    assert f"to {second.address}" in traffic["detail"]

    second.recreate()
    assert blamed(site_of(network).fails(6, "configure", *FLAG)) == {("kw2", "replace")}
    site_of(network).ok("configure", *FLAG, "--replace", "kw2", *NOW)

    server.kubectl(f"delete node {first.address}")
    site_of(network).ok("configure", *FLAG, *NOW)

    second.power_off()
    assert [
        each["field"] for each in site_of(network, [first]).run("configure", *FLAG, "--remove", "kcp1").errors
    ] == ["remove"]
    (forgotten,) = site_of(network, [first]).fails(7, "configure", *FLAG).errors
    assert f"--group {GROUP} --remove {second.address}`" in forgotten["fix"]
    removal = site_of(network, [first]).ok("configure", *FLAG, "--remove", "kw2", *NOW)
    assert [each["owner"] for each in removal["findings"] if each["field"] == "remove"] == [
        Owner.VIRTUALIZATION_OWNER
    ]
    assert server.kubectl("get nodes -o name").split() == [f"node/{each.address}" for each in (server, first)]
