import pytest

from tests.cluster.site import built_tree


@pytest.fixture(scope="session")
def tree():
    return built_tree()
