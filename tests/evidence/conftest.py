import shutil

import pytest

from tests.evidence.making import Team


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


@pytest.fixture(scope="session")
def production(tmp_path_factory):
    """A team and its production release, which no test may change."""
    team = Team(tmp_path_factory.mktemp("production"))
    return team, team.published(team.approved(team.candidate()))


@pytest.fixture
def copy(production, tmp_path):
    return production[0], shutil.copytree(production[1], tmp_path / "copy")
