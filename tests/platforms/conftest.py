from contextlib import ExitStack

import pytest
from omnia_guest.core import documents, files
from omnia_guest.evidence.signing import keys
from omnia_guest.qualify.proxmox import api, server

from tests import support
from tests.platforms import pve_http
from tests.platforms.pve import NODE, POOL, Pve
from tests.tls import issued


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIA_GUEST_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv(server.TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(api, "POLL_SECONDS", 0.001)


@pytest.fixture
def pve(request):
    stand_in = Pve(getattr(request, "param", "9.1"))
    yield stand_in
    assert not stand_in.violations


@pytest.fixture
def server_file(tmp_path, pve):
    """Serves the stand-in. Call it for a file that describes it, with any keys changed."""
    files.write(tmp_path / "token", pve_http.TOKEN + "\n", mode=0o600)
    with ExitStack() as stack:
        url = stack.enter_context(
            pve_http.serving(pve.answer, issued(tmp_path / "pve.pem", tmp_path / "ca.pem"))
        )
        usual = {"url": url, "ca": "ca.pem", "token_file": "token", "node": NODE, "pool": POOL}
        usual |= {"disk_storage": "disks", "file_storage": "files", "bridge": "vmbr1"}
        usual |= {"addresses": ["127.0.0.11", "127.0.0.12", "127.0.0.13"], "vip": "127.0.0.10"}

        def write(**changes):
            files.write(tmp_path / "proxmox.yml", documents.dump_yaml(usual | changes))
            return tmp_path / "proxmox.yml"

        yield write


@pytest.fixture
def signer(tmp_path):
    return keys.development_signer(tmp_path / "keys" / "release.key")


@pytest.fixture
def candidate(tmp_path, signer):
    return support.make_candidate(tmp_path / "candidate", signer)
