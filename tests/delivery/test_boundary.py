import re

import pytest
from omnia_guest.configure.checks.boundary import check_group

from tests.support import run_cli

VERBS = ["create", "start", "stop", "restart", "place", "migrate", "backup", "restore", "fence", "ha"]


def refusal(*arguments):
    ran = run_cli("guest", *arguments, "--json")
    (error,) = ran.errors
    assert (ran.code, error["stage"]) == (8, "scope")
    return error


@pytest.mark.parametrize("command", ["configure", "validate", "status", "seed", "handoff"])
def test_an_unqualified_group_is_refused_before_other_input_is_judged(command, tmp_path):
    error = refusal(command, "--group", "slurm_node_x86_64", "--site", tmp_path / "none", "--vip", "x")
    assert error["owner"] == "product-owner"
    assert all(word in error["fix"] for word in ("group file", "record", "approvals"))


@pytest.mark.parametrize("name", ["OME", "polaris", "Sfm", "uFM", "oim", "OME/Polaris", "ufm_x86_64"])
def test_appliances_go_to_their_owners(name):
    error = refusal("configure", "--group", name)
    assert (error["owner"], "virtualization owner" in error["fix"]) == ("appliance-owner", True)


@pytest.mark.parametrize("name", ["powerscale", "home", "../groups/x", ""])
def test_an_unknown_name_says_where_appliances_belong(name):
    error = refusal("configure", "--group", name)
    assert (error["owner"], "appliance owner" in error["fix"]) == ("product-owner", True)


def test_the_first_group_passes_under_omnias_names_but_not_on_arm():
    role = "service_kube_control_plane"
    assert check_group(f"{role}_first_rhel_10_0_x86_64", pytest.fail) == role
    assert refusal("configure", "--group", f"{role}_aarch64")["field"] == "group"


def test_a_later_group_passes_once_a_release_qualifies_it():
    asked = []
    assert (check_group("login_node_x86_64", asked.append), asked) == ("login_node", ["login_node"])


@pytest.mark.parametrize("verb", [*VERBS, "START"])
def test_lifecycle_verbs_go_to_the_virtualization_owner(verb):
    assert refusal(verb, "kcp1", "--force", "--help")["owner"] == "virtualization-owner"


def test_no_help_or_suggestion_offers_them():
    commands = run_cli("guest", "--help").out.partition("Commands:")[2]
    assert "check-vm" in commands
    assert not set(re.findall(r"(?m)^  (\S+)", commands)) & set(VERBS)
    assert "'start'" not in run_cli("guest", "strat").err
