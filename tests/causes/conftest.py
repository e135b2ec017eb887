import pytest

from tests.causes.stage import Stage


@pytest.fixture(scope="module")
def stage():
    with Stage() as stage:
        yield stage
