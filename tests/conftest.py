import os

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and with no time limit an example, so that a loaded machine gives the same result.
settings.register_profile(
    "steady", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("steady")


@pytest.fixture(autouse=True, scope="session")
def _logs_stay_out_of_home(tmp_path_factory):
    os.environ["OMNIA_GUEST_STATE"] = str(tmp_path_factory.mktemp("state"))
    os.environ["OMNIA_GUEST_ADVISORIES_URL"] = "http://127.0.0.1:1"  # so that no test can reach the real feed
