import pytest


@pytest.fixture(autouse=True)
def cache_dir(request, tmp_path, monkeypatch):
    """A cache of the test's own. Tests of the real disk share the user's, so that they download nothing."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("OMNIA_GUEST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
