import time
from dataclasses import replace

import pytest

from tests.cluster.nodes import Network
from tests.cluster.site import IN_CONTAINERS, Site

pytestmark = pytest.mark.cluster


def test_a_crash_loop_is_quoted_within_a_minute_and_the_mended_run_resumes(tree):
    with Network(tree) as network:
        (node,) = network.add("kcp1")
        site = Site(network, [node])
        crashed = site.run(
            "configure", tuning=replace(IN_CONTAINERS, arguments={"etcd": {"no-such-flag": "1"}})
        )
        born = float(node.sh("stat -c %Y /etc/kubernetes/manifests/etcd.yaml").stdout)
        assert time.time() - born < 60
        assert (crashed.code, crashed.errors[0]["field"]) == (6, "etcd")
        assert "no-such-flag" in crashed.errors[0]["message"]
        (state,) = site.ok("configure")["nodes"]
    assert (state["reachability"], state["configuration"], state["application"]) == (
        "reachable",
        "configured",
        "ready",
    )
