"""Each scene of `of_kubelets.py`, on live nodes."""

import pytest

from tests.causes.of_kubelets import SCENES
from tests.causes.stage import play

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_the_cause_is_named_and_its_fix_works(stage, scene):
    with stage.site() as site:
        play(site, scene)
