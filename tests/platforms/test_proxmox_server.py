from pathlib import Path

import pytest
from omnia_guest.core.findings import Failure
from omnia_guest.core.secrets import redact
from omnia_guest.qualify.proxmox import server

from tests.platforms.pve_http import SECRET, TOKEN
from tests.tls import certificate

EXAMPLE = Path(__file__).parents[2] / "examples" / "proxmox.yml"


def test_the_example_loads(tmp_path):
    certificate(tmp_path / "pve-root-ca.pem")
    (tmp_path / "proxmox.token").touch()
    (tmp_path / "proxmox.yml").write_bytes(EXAMPLE.read_bytes())
    loaded = server.load(tmp_path / "proxmox.yml")
    assert (loaded.token_file, len(loaded.addresses)) == (tmp_path / "proxmox.token", 3)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("pve.example.org", "https://pve.example.org:8006"),
        ("https://PVE.example.org:443/api2/json/", "https://pve.example.org:443"),
        ("https://pve.example.org:8006/#v1:0:18:4", "https://pve.example.org:8006"),
        ("https://[::1]", "https://[::1]:8006"),
    ],
)
def test_a_url_is_read_as_people_write_it(server_file, written, meant):
    assert server.load(server_file(url=written)).url == meant


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"url": "http://127.0.0.1:8006"}, "url"),
        ({"url": "https://root:word@127.0.0.1"}, "url"),
        ({"url": "https://127.0.0.1:port"}, "url"),
        ({"url": "https://127.0.0.1/elsewhere"}, "url"),
        ({"bridge": "vmbr0,firewall=0"}, "bridge"),
        ({"node": "../access"}, "node"),
        ({"ca": "absent.pem"}, "ca"),
        ({"ca": "token"}, "ca"),
        ({"vip": "127.0.0.12"}, "addresses[1]"),
        ({"gateway": "127.0.1.1"}, "gateway"),
        ({"addresses": ["127.0.0.255"]}, "addresses[0]"),
        ({"verify_tls": False}, "verify_tls"),
        ({"token": TOKEN}, "token"),
        ({"token_file": TOKEN}, "token_file"),
    ],
)
def test_a_bad_value_is_named_with_its_line(server_file, changes, field):
    with pytest.raises(Failure) as refused:
        server.load(server_file(**changes))
    (finding,) = refused.value.findings
    assert (finding.stage, finding.field, bool(finding.line)) == ("input", field, True)
    assert SECRET not in str(finding)


@pytest.mark.parametrize("saved", [f"\ufeff{TOKEN}\r\n".encode(), f"PVEAPIToken={TOKEN}".encode("utf-16")])
def test_a_token_is_read_as_saved_and_then_masked(server_file, tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    token = server.token(server.load(server_file()))
    assert token.text() == TOKEN
    assert SECRET not in repr(token) + redact(TOKEN)


def test_without_a_file_the_token_comes_from_the_environment(server_file, monkeypatch):
    chosen = server.load(server_file(token_file=None))
    with pytest.raises(Failure, match="OMNIA_PROXMOX_TOKEN holds no API token"):
        server.token(chosen)
    monkeypatch.setenv(server.TOKEN_VARIABLE, TOKEN)
    assert server.token(chosen).secret == SECRET


def test_a_malformed_token_is_not_repeated(server_file, tmp_path):
    (tmp_path / "token").write_text("only-the-secret")
    with pytest.raises(Failure, match="is not one API token") as refused:
        server.token(server.load(server_file()))
    assert "only-the-secret" not in str(refused.value.findings)
