from omnia_guest.core import documents, files
from omnia_guest.rollout.drivers.ansible import Host
from omnia_guest.rollout.drivers.site import reach
from omnia_guest.rollout.planning.settings import Settings


def test_a_sites_role_replaces_ours_of_the_same_name(tmp_path):
    task = {"ansible.builtin.set_fact": {"rollout_result": {"said": "{{ rollout.word }}"}}}
    files.write(tmp_path / "omnia_rollout_inspect/tasks/main.yml", documents.dump_yaml([task]))
    with reach(Settings(roles=[tmp_path])) as site:
        played = site.inspect([Host("here", None, {"word": "{{ 7 * 7 }}"})])
    assert played.results == {"here": {"said": "{{ 7 * 7 }}"}}
