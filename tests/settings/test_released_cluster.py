"""Three nodes of the first release's disk, configured by that release's own code, meet today's."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import hardened
from tests.cluster.nodes import Network, snapshot
from tests.cluster.site import blamed
from tests.compatibility.released import MAKE_RELEASE, released_code
from tests.operations import stand_ins
from tests.operations.registry import Registry
from tests.settings import oim as oims
from tests.settings.live import NOW, Changing, command_line

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
BUILD = "from tests.cluster.site import built_tree; print(built_tree())"
CONFIGURE = """\
import contextlib, sys, types
from tests.cluster import site
assert site.run_module.__name__ == "omnia_guest.configure.run"  # which has moved since
old = types.SimpleNamespace(path=sys.argv[1], network=types.SimpleNamespace(inside=contextlib.nullcontext))
ran = site.Site.run(old, "configure", "--settle", 0)
sys.exit(ran.code and site.story(ran))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs a script with that commit's code."""
    code = released_code(tmp_path_factory.mktemp("released"))

    def script(text, *arguments):
        argv = [
            "env",
            "-u",
            "OMNIA_GUEST_TEST_ROOTFS",
            f"PYTHONPATH={code.parent}",
            sys.executable,
            "-c",
            text,
        ]
        done = subprocess.run(
            [*argv, *arguments], cwd=code, capture_output=True, text=True, timeout=1100, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return script


@pytest.fixture(scope="module")
def lab(released):
    tree = Path(released(BUILD).split()[-1])
    with (
        Network(tree, ["10.77.0.2"], ["time.example.org"]) as network,
        Registry(network).serving() as registry,
    ):
        released(MAKE_RELEASE, tree, network.folder)
        registry.put(tree, "probe", stand_ins.TOOL.partition("/")[2])
        network.key.write_public_key(f"{network.identity}.pub")
        lab = Changing(network, network.add("kcp1", "kcp2", "kcp3", loaded=True))
        lab.keys = {
            "network": {"prefix": 24, "dns": "10.77.0.2", "ntp": "time.example.org"},
            "ssh": {"authorized_keys": [f"{network.identity}.pub"]},
            "cluster": {"cni": "external"},
            "images": {key: registry.settings[key] for key in ("mirror", "ca")},
            "addons": {"network": stand_ins.pod_network(network.folder)},
        }
        with network.inside():
            released(CONFIGURE, lab.but().path)
        yield lab


def pods(lab):
    return lab.nodes[0].kubectl("get pods -A -o jsonpath={..metadata.uid}")


def test_its_own_site_changes_and_restarts_nothing(lab):
    before = snapshot(lab.nodes), pods(lab)
    report = lab.but().ok("configure", *NOW)
    assert report["changes"] == [] and lab.but().ok("status", *NOW)["drift"] == []
    assert (snapshot(lab.nodes), pods(lab)) == before
    assert "cluster.hardening" in [each["field"] for each in lab.but().ok("status", *NOW)["findings"]]
    assert lab.nodes[0].sh("curl -s 127.0.0.1:10249/proxyMode").stdout == "nftables"


def test_a_key_that_the_site_never_set_is_left_and_named(lab):
    report = lab.but(network={"ntp": None}).ok("configure", *NOW)
    assert report["changes"] == []
    assert len([each for each in report["findings"] if each["field"] == "network.ntp"]) == 3


def test_what_its_disk_cannot_serve_is_refused_by_name(lab):
    before, chart = snapshot(lab.nodes), stand_ins.hooked_chart(lab.network.folder)
    ran = lab.but(omnia={"share": "10.77.0.1:/k8s"}, cluster={"kube_proxy_mode": "iptables"}).fails(
        2, "configure"
    )
    assert {field for _, field in blamed(ran)} == {"omnia.share", "cluster.kube_proxy_mode"}
    assert all(error["line"] for error in ran.errors)
    assert (
        "helm"
        in lab.but(addons={"manifests": [str(chart)]}).fails(2, "configure").errors[0]["message"].lower()
    )
    assert snapshot(lab.nodes) == before


def test_it_takes_the_settings_that_its_disk_can_serve(lab):
    oim, before = oims.Oim(lab.network), [node.processes() for node in lab.nodes]
    lab.apply(
        omnia=oim.settings, cluster={"extra_args": {"scheduler": {"v": 2}}}, network={"dns": oim.address}
    )
    assert oim.logs_in() == lab.holder().name
    for node, was in zip(lab.nodes, before, strict=True):
        assert (
            "--v=2" in command_line(node, "kube-scheduler") and "Ready" in node.sh("kubectl get nodes").stdout
        )
        assert [name for name, pid in node.processes().items() if was[name] != pid] == ["kube-scheduler"]


def test_it_is_hardened_when_its_site_asks(lab):
    assert hardened.behaviour(lab.nodes[0]) == hardened.OFF
    lab.apply(cluster={"hardening": True})
    hardened.passes(lab.but(), "1.1.9")
    assert [hardened.behaviour(node) for node in lab.nodes] == [hardened.ON] * 3
