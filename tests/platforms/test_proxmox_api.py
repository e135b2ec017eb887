"""The failures that Proxmox documents, played by the stand-in."""

import hashlib
import socket
import ssl

import pytest
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.qualify.proxmox import api, capabilities, pool, server, volumes

from tests.platforms import pve_http
from tests.platforms.pve import Vm
from tests.platforms.pve_http import Hangup, Refusal
from tests.tls import certificate


@pytest.fixture
def connect(server_file):
    def opened(**changes):
        chosen = server.load(server_file(**changes))
        return api.Api(chosen, server.token(chosen))

    return opened


@pytest.fixture
def seed(tmp_path):
    files.write(tmp_path / "seed.iso", "a seed")
    return volumes.Upload(tmp_path / "seed.iso", files.sha256(tmp_path / "seed.iso"), "ours", "iso")


def refusal(work, *arguments):
    with pytest.raises(Failure) as refused:
        work(*arguments)
    (finding,) = refused.value.findings
    assert (finding.stage, finding.owner) == ("provider", "virtualization-owner")
    assert pve_http.SECRET not in str(finding)
    return finding


@pytest.mark.parametrize("ca", ["other.pem", None])
def test_an_unknown_authority_gets_no_token(connect, pve, tmp_path, ca):
    certificate(tmp_path / "other.pem")
    assert refusal(capabilities.version, connect(ca=ca)).field == "ca"
    assert not pve.requests


def test_the_servers_own_authority_is_accepted_though_strict_checks_refuse_it(connect, tmp_path):
    client = connect()
    strict = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
    with (
        socket.create_connection(("127.0.0.1", int(client.server.url.rpartition(":")[2]))) as plain,
        pytest.raises(ssl.SSLCertVerificationError, match="key usage"),
    ):
        strict.wrap_socket(plain, server_hostname="127.0.0.1")
    assert capabilities.version(client)


def test_with_no_ca_the_hosts_store_is_trusted_and_with_one_only_that(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert capabilities.version(connect(ca=None))
    assert refusal(capabilities.version, connect(ca=certificate(tmp_path / "other.pem").name)).field == "ca"


def test_a_certificate_for_another_name_gets_no_token(connect, pve, tmp_path):
    with pve_http.serving(pve.answer, certificate(tmp_path / "other.pem", "127.0.0.2")) as url:
        assert "mismatch" in refusal(capabilities.version, connect(url=url, ca="other.pem")).message
    assert not pve.requests


def test_a_closed_port_is_unreachable(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(api.Unreachable, match="Connection refused"):
            capabilities.version(connect(url=f"127.0.0.1:{closed.getsockname()[1]}"))


def test_a_wrong_token_is_named(connect, tmp_path):
    files.write(tmp_path / "token", "lab@pve!qualify=expired-secret")
    assert refusal(capabilities.version, connect()).field == "token"


@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"{}", b"[]", b"", b'{"data": {"version": "x"}}'])
def test_another_service_is_told_from_proxmox(connect, pve, body):
    pve.once("GET", "/version", lambda _: body)
    assert "is not that of Proxmox" in refusal(capabilities.version, connect()).message


def test_a_refused_parameter_is_named(connect, pve):
    pve.once("POST", "/qemu", Refusal(400, "Parameter verification failed.", {"net0": "invalid format\n"}))
    assert "failed. net0: invalid format" in refusal(pool.create, connect(), "vm", {}).message


@pytest.mark.parametrize(
    "outage", [Hangup(), Refusal(595, "Connection refused"), Refusal(596, "Broken pipe")]
)
def test_a_read_outlasts_a_short_outage(connect, pve, seed, outage):
    pve.once("GET", "{upid}/status", outage, times=3)
    volumes.upload(connect(), seed)
    assert list(pve.volumes.values()) == [b"a seed"]


def test_a_long_outage_ends_the_wait(connect, pve, seed, monkeypatch):
    monkeypatch.setattr(api, "OUTAGE_SECONDS", 0.05)
    pve.once("GET", "{upid}/status", Hangup(), times=1000)
    assert "did not answer" in refusal(volumes.upload, connect(), seed).message


def test_a_change_is_never_sent_twice(connect, pve):
    pve.once("POST", "/qemu", Hangup())
    assert refusal(pool.create, connect(), "vm", {}).field == "url"
    assert [method for method, *_ in pve.requests].count("POST") == 1


def test_a_large_upload_is_streamed_with_a_length(connect, pve, tmp_path):
    data = bytes(range(256)) * 45_000  # over the size at which proxmoxer changes its encoder
    (tmp_path / "disk").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()
    volumes.upload(connect(), volumes.Upload(tmp_path / "disk", digest, "ours", "qcow2"))
    assert pve.volumes == {f"files:import/ours-{digest}.qcow2": data}


def test_a_bad_checksum_fails_the_task(connect, pve, seed):
    seed.path.write_text("changed since it was signed")
    assert "checksum mismatch" in refusal(volumes.upload, connect(), seed).message
    assert not pve.volumes


@pytest.mark.parametrize(
    ("status", "succeeded"),
    [("WARNINGS: 2", True), ("unexpected status", False), ("OKAY", False), ("WARNINGS: no space", False)],
)
def test_only_ok_and_warnings_are_success(connect, pve, seed, status, succeeded):
    pve.once("POST", "/upload", lambda _: pve.task("imgcopy", lambda: status))
    if succeeded:
        volumes.upload(connect(), seed)
        assert [task.exitstatus for task in pve.tasks.values()] == [status]
    else:
        assert status in refusal(volumes.upload, connect(), seed).message


def test_a_task_that_hangs_meets_a_deadline(connect, pve, seed, monkeypatch):
    monkeypatch.setattr(api, "TASK_SECONDS", 0.05)
    pve.once("GET", "{upid}/status", lambda _: {"status": "running"}, times=1000)
    assert "did not end" in refusal(volumes.upload, connect(), seed).message


def test_an_id_that_another_takes_first_is_left_to_them(connect, pve):
    theirs = Vm({"name": "theirs"}, pool="production")
    pve.once("POST", "/qemu", lambda usual: pve.vms.update({100: theirs}) or usual())
    assert pool.create(connect(), "ours", {}).endswith("/101")
    assert (pve.vms[100], pve.vms[101].config) == (theirs, {"name": "ours"})


def test_the_search_for_a_free_id_ends(connect, pve):
    pve.once("POST", "/qemu", Refusal(500, "VM 100 already exists on node 'pve2'"), times=50)
    assert "already exists" in refusal(pool.create, connect(), "ours", {}).message
