import shutil

import pytest

from tests.cluster.nodes import Network
from tests.rollout.hosts import compute
from tests.rollout.hosts.site import Site
from tests.rollout.hosts.tree import hosts_tree


@pytest.fixture(scope="module")
def module_site():
    with Network(hosts_tree()) as network:
        yield Site(network)


@pytest.fixture
def site(module_site):
    shutil.rmtree(module_site.folder / "state", ignore_errors=True)
    return module_site


@pytest.fixture(scope="module")
def module_cluster(module_site):
    with compute.cluster(module_site) as made:
        yield made


@pytest.fixture
def cluster(module_cluster, site):
    module_cluster.reset()
    module_cluster.configure()
    site.sign(module_cluster.manifest())
    return module_cluster
