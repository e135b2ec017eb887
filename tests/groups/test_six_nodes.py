"""Three workers beside a control plane that grows to three nodes, and then loses one."""

import pytest

from tests.cluster.nodes import Network
from tests.cluster.site import states
from tests.groups.sites import FLAG, NOW, publish_for_workers, site_of

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def test_workers_follow_a_control_plane_that_grows_and_outlive_its_first_node(tree):
    with Network(tree) as network:
        servers, workers = network.add("kcp1", loaded=True), network.add("kw1", "kw2", "kw3", loaded=True)
        publish_for_workers(network, tree)
        small = site_of(network, workers, servers)
        small.ok("configure", *NOW)
        assert states(small.ok("configure", *FLAG, *NOW), "application") == ["ready"] * 3

        servers = [*servers, *network.add("kcp2", "kcp3", loaded=True)]
        site = site_of(network, workers, servers)
        assert "vms" in [each["field"] for each in site.ok("configure", *NOW)["findings"]]
        checks = site.ok("configure", *FLAG, *NOW)["checks"]
        traffic = [each["detail"] for each in checks if each["name"] == "pod_traffic"]
        assert [all(f"to {node.address}" in each for node in servers) for each in traffic] == [True] * 3
        assert [site.ok("configure", *flag, *NOW)["changes"] for flag in ((), FLAG)] == [[], []]

        servers[0].power_off()
        report = site.ok("status", *FLAG, "--wait", 600, *NOW)
        assert states(report, "application") == ["ready"] * 3
