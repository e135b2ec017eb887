import pytest

from tests.cluster.nodes import Network
from tests.cluster.site import Site

pytestmark = pytest.mark.cluster


def test_one_node_becomes_ready(tree):
    with Network(tree) as network:
        report = Site(network, network.add("kcp1")).ok("configure")
    assert [(node["configuration"], node["application"]) for node in report["nodes"]] == [
        ("configured", "ready")
    ]
