import re
import socket
from pathlib import Path

import pytest
from omnia_guest import api

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()


@pytest.fixture
def site(folder, published, monkeypatch):
    """One node, at a closed loopback port."""
    monkeypatch.setenv("HOME", str(folder))
    (folder / "release.pub").write_bytes(published[1].read_bytes())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (folder / "site.yml").write_text(
            "release: release\nkey: release.pub\ncluster: {vip: 127.0.0.100}\nnetwork: {prefix: 24}\n"
            f"ssh: {{identity: id, port: {closed.getsockname()[1]}}}\n"
            "nodes: [{hostname: kcp1, address: 127.0.0.1, mac: '52:54:00:00:00:01'}]\n"
        )
        yield folder / "site.yml"


def test_the_example_in_the_docs(site, capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    printed = capsys.readouterr()
    assert printed.out.splitlines()[:3] == [
        "1.0.0 is of development grade",
        "kcp1 boots with kcp1.iso",
        "kcp1 is unreachable",
    ]
    assert "error for the virtualization-owner" in printed.out
    assert printed.err == ""


@pytest.mark.parametrize("call", [api.validate, api.status])
def test_a_report_has_the_commands_exit_code(site, call):
    report = call(site)
    assert (report.ok, report.exit_code, report.changes) == (False, 5, [])


def test_a_development_release_is_refused_before_any_guest_is_touched(site):
    with pytest.raises(api.Failure, match="development grade"):
        api.configure(site)


def test_every_function_is_documented():
    assert {name for name in api.__all__ if name.islower()} == set(re.findall(r"^\| `(\w+)\(", PAGE, re.M))
