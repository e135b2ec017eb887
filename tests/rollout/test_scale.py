"""Calls must not grow with an SU's size. benchmarks/rollout_plan.py measures time and memory."""

import pytest
from omnia_guest.rollout.drivers.ansible import Ansible, Played


@pytest.fixture
def calls(monkeypatch):
    """Stands in for Ansible with hosts that obey, and lists each call."""
    made, versions = [], {}

    def result(role, host):
        if role.endswith("packages"):
            versions[host.name] = "2"
        nodes = host.variables.get("nodes")
        slurm = {"known": nodes, "open": [], "jobs": [], "failed": {}, "untested": [], "others": []}
        return (
            slurm
            if role.endswith("slurm")
            else {"failed": [], "packages": {"agent": versions.get(host.name, "1")}}
        )

    def together(_, roles, seconds):
        if called := [role.removeprefix("omnia_rollout_") for role in roles if roles[role]]:
            made.append("+".join(called))
        return [Played({host.name: result(role, host) for host in roles[role]}) for role in roles]

    monkeypatch.setattr(Ansible, "together", together)
    return made


@pytest.mark.parametrize("size", [1, 200])
def test_slurm_and_ansible_are_called_once_a_step_for_an_su(desk, calls, size):
    desk.mapping(
        [desk.rows[0], *(("slurm_node_x86_64", f"SU{index % 2}", f"n{index}") for index in range(2 * size))]
    )
    desk.sign()
    assert desk.run("compute upgrade --update update.yml").json["phase"] == "complete"
    each = ["slurm+inspect", "slurm", "slurm+inspect", "packages", "inspect", "slurm", "slurm"]
    assert calls == ["inspect", *each, *each]
