"""What is found by its place and not by an import, so that no linter would notice a move."""

import runpy
from pathlib import Path

import pytest
from omnia_guest.builder import provenance
from omnia_guest.builder.rootfs import elements
from omnia_guest.configure.ssh import remote
from omnia_guest.evidence.release import profile_versions
from omnia_guest.qualify.lab import provider
from omnia_guest.qualify.runner import session
from omnia_guest.rollout.drivers import ansible

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("below", ["builder/provenance", "builder/a/b/provenance"])
def test_the_commit_is_found_from_any_depth(monkeypatch, below):
    monkeypatch.setattr(provenance, "__file__", f"{ROOT}/{below}.py")
    monkeypatch.setattr(provenance, "__name__", f"omnia_guest.{below.replace('/', '.')}")
    assert ("gitCommit" in provenance._source().digest) == (ROOT / ".git").exists()


def test_a_guest_is_sent_every_module_of_onguest():
    there = sorted(path.read_text() for path in (ROOT / "configure/onguest").rglob("*.py"))
    assert there and sorted(source for _, source in remote._sources()) == there


def test_each_folder_of_data_is_found():
    assert (elements.BUNDLED / elements.GUEST / "element-deps").is_file()
    assert (profile_versions.RELEASED / "portable-x86-64-1.0.0.yml").is_file()
    assert (session._TESTS / "pytest.ini").is_file() and (session._TESTS / "test_scenarios.py").is_file()
    assert (ansible.PLAYBOOKS / "plays/step.yml").is_file()


def test_the_roles_find_the_programs_for_the_hosts():
    plugin = runpy.run_path(str(ansible.PLAYBOOKS / "action_plugins/omnia_rollout.py"))
    assert (plugin["PROGRAMS"] / "slurm.py").is_file()


@pytest.mark.parametrize("name", provider.PROVIDERS)
def test_each_provider_is_found(name):
    assert callable(provider.backend(name).clean)
