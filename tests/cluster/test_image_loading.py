"""A load of the bundled images that was cut short is finished by the next."""

import json

import pytest
from omnia_guest.configure.phases.prepare import LOAD_IMAGES
from omnia_guest.core import wait
from omnia_guest.profiles.guest import MANIFEST_PATH

from tests.cluster import faults
from tests.cluster.nodes import Network
from tests.cluster.site import Site

pytestmark = pytest.mark.cluster
CTR = "ctr --namespace k8s.io images"


def cut_short(node):
    """As far as the names, with no layer. containerd then pins the sandbox's image by itself."""
    node.sh(
        f"systemctl start containerd; {CTR} import --no-unpack /usr/share/omnia-guest/images/metadata.tar"
    )
    assert wait.until(lambda: "pinned=pinned" in node.sh(f"{CTR} list").stdout, timeout=120)
    assert node.sh(f"{CTR} check --quiet").stdout == ""


def lacking(node):
    images = json.loads(node.sh(f"cat {MANIFEST_PATH}").stdout)["images"]
    return set(images.values()) - set(node.sh(f"{CTR} check --quiet").stdout.split())


def test_the_disks_loader_finishes_it(tree):
    with Network(tree) as network:
        (node,) = network.add("kcp1")
        cut_short(node)
        assert "/pause:" in node.sh(LOAD_IMAGES).stdout
        assert not lacking(node)
        assert node.sh(LOAD_IMAGES).stdout == ""


@pytest.mark.slow
def test_configure_finishes_it_with_a_loader_that_goes_by_the_pin(tree):
    with Network(tree) as network:
        (node,) = network.add("kcp1")
        node.sh(f"sed -i 's/images check/images list/' {LOAD_IMAGES}")
        cut_short(node)
        faults.kill_in_each(Site(network, [node]), ["kcp1: make the cluster's keys"], "configure")
        assert not lacking(node)
