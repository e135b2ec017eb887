import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.inventory.files import SITE
from tests.support import make_release


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return make_release(tmp_path_factory.mktemp("published"))


@pytest.fixture
def folder(published, tmp_path, monkeypatch):
    """The working folder of an administrator: site.yml, a release, its key, and an SSH key."""
    shutil.copytree(published[0], tmp_path / "release")
    (tmp_path / "site.yml").write_text(f"{SITE}release: release\nkey: {published[1]}\n")
    key, encoding = Ed25519PrivateKey.generate(), serialization.Encoding
    private = key.private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    (tmp_path / "id").write_bytes(private)
    (tmp_path / "id.pub").write_bytes(
        key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path
