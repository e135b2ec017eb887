from pathlib import Path

import pytest
from omnia_guest.evidence import layout
from omnia_guest.evidence.release import profile_versions
from omnia_guest.profiles import catalog
from omnia_guest.profiles.model import Profile

OLD = catalog.profile().model_copy(update={"version": "1.2.0"})


def changed(version, **parts):
    content = OLD.model_dump()
    for name, value in parts.items():
        content[name] = content[name] | value if isinstance(value, dict) else value
    return Profile.model_validate(content | {"version": version})


def demanded(new):
    earlier = [(Path("a"), changed("1.0.0", architecture="other")), (Path("b"), OLD)]
    return [each.expected for each in profile_versions.judge([new], earlier)]


@pytest.mark.parametrize(
    ("parts", "least"),
    [
        ({"machine_types": ["q35", "i440fx"]}, "1.3.0"),
        ({"controllers": {"nic": ["virtio", "e1000"]}}, "1.3.0"),
        ({"cpu": {"flags": OLD.cpu.flags[1:]}}, "1.3.0"),
        ({"description": "Other words."}, "1.3.0"),
        ({"controllers": {"disk": ["virtio-blk"]}}, "2.0.0"),
        ({"controllers": {"disk": ["virtio-blk", "sata", "nvme"]}}, "2.0.0"),
        ({"cpu": {"flags": [*OLD.cpu.flags, "avx2"]}}, "2.0.0"),
        ({"firmware": {"secure_boot": [True]}}, "2.0.0"),
        ({"guest_agent": {"required": True}}, "2.0.0"),
        ({"os": {"version": "14"}, "machine_types": ["q35", "i440fx"]}, "2.0.0"),
    ],
)
def test_a_change_needs_the_version_that_its_kind_demands(parts, least):
    for version in ("1.2.0", "1.2.1", "1.10.0", "2.0.0"):
        enough = version == "2.0.0" or (version, least) == ("1.10.0", "1.3.0")
        assert demanded(changed(version, **parts)) == ([] if enough else [least])


def test_order_is_no_change():
    assert demanded(changed("1.2.0", cpu={"flags": OLD.cpu.flags[::-1]})) == []


def test_each_bundled_profile_keeps_the_promise_of_its_version(tmp_path):
    bundled = [catalog.profile(str(path)) for path in catalog.profile_files()]
    assert profile_versions.judge(bundled, profile_versions.released(tmp_path)) == []


def test_publish_refuses_a_changed_profile_under_an_old_version(team):
    def widened(version, machines):
        def fill(folder):
            path = folder / layout.profile_file(OLD.name)
            path.write_text(path.read_text().replace("[q35]", machines).replace("1.0.0", version))

        return fill

    against_the_toolkit = team.publish(team.candidate("1", fill=widened("1.0.0", "[q35, a]")))
    assert team.publish(team.candidate("2", fill=widened("1.1.0", "[q35, a]"))).code == 0
    against_dist = team.publish(team.candidate("3", fill=widened("1.1.0", "[q35, a, b]")))
    said = [(ran.code, ran.errors[0]["expected"]) for ran in (against_the_toolkit, against_dist)]
    assert said == [(3, "1.1.0"), (3, "1.2.0")]
