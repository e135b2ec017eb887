import os
import socket

import pytest

from tests.inventory.files import MAPPING, OMNIA_CONFIG, omnia_folder
from tests.support import run_cli


def test_omnias_files_lead_to_the_control_plane_and_to_no_other_row(folder):
    mapping = MAPPING.replace("192.0.2.", "127.0.0.").replace("service_kube_node", "os")
    omnia_folder(folder / "in", mapping, OMNIA_CONFIG, ha=None, network=None)
    flags = ["--input", "in", "--vip", "127.0.0.10", "--gateway", "127.0.0.1", "--json"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # bound and not listening, so every connection is refused
        flags += ["--ssh-port", closed.getsockname()[1], "--ssh-config", os.devnull]
        assert [each["found"] for each in run_cli("guest", "validate", *flags).errors] == ["calico"]
        ran = run_cli("guest", "validate", *flags, "--cni", "builtin")
    assert (ran.code, ran.json["left_alone"]) == (5, ["cn1", "kw1"])
    assert [each["node"] for each in ran.errors] == ["kcp1", "kcp2", "kcp3"]


@pytest.mark.parametrize("command", ["seed", "handoff"])
@pytest.mark.parametrize(("release", "code"), [("", 2), ("release: typo", 2), ("release: release", 3)])
def test_slips_are_named_though_the_release_is_refused(folder, published, command, release, code):
    (folder / "release/added").touch()
    slips = "network: {prefix:23, dns: 192.0.2.2, 192.0.2.3}\nssh: {port: true}\n"
    (folder / "site.yml").write_text(f"{slips}key: {published[1]}\n{release}\n")
    ran = run_cli("guest", command, "--json")
    assert (ran.code, sorted(each["line"] or 0 for each in ran.errors)) == (code, [0, 1, 1, 2])
