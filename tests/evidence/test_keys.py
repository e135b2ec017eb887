import getpass
import io

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from omnia_guest.core.findings import Failure
from omnia_guest.evidence.signing import keys

from tests.support import run_cli


@pytest.fixture(autouse=True)
def no_passphrase_and_no_terminal(monkeypatch):
    monkeypatch.delenv(keys.PASSPHRASE_VARIABLE, raising=False)
    monkeypatch.setattr("sys.stdin", io.StringIO())


def typing(monkeypatch, *answers):
    left = list(answers)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(getpass, "getpass", lambda _: left.pop(0))


def test_a_key_is_encrypted_with_the_passphrase_in_the_environment(tmp_path, monkeypatch):
    path = tmp_path / "a.key"
    monkeypatch.setenv(keys.PASSPHRASE_VARIABLE, "pässphrase one")
    ran = run_cli("release", "keygen", path, "--json")
    assert (ran.json["encrypted"], "phrase one" in ran.out + ran.err) == (True, False)
    assert (path.read_text().splitlines()[0], path.stat().st_mode & 0o777) == (
        "-----BEGIN ENCRYPTED PRIVATE KEY-----",
        0o600,
    )
    signer = keys.load_signer(path)
    assert (signer.key.curve.name, signer.public.hint) == (
        "secp256r1",
        keys.load_public(tmp_path / "a.pub").hint,
    )
    monkeypatch.setenv(keys.PASSPHRASE_VARIABLE, "pässphrase two")
    with pytest.raises(Failure, match="does not open"):
        keys.load_signer(path)
    monkeypatch.delenv(keys.PASSPHRASE_VARIABLE)
    with pytest.raises(Failure, match="no passphrase was given"):
        keys.load_signer(path)


def test_a_passphrase_is_asked_for_at_a_terminal(tmp_path, monkeypatch):
    typing(monkeypatch, "first try", "frist try", "second try", "second try", "second try")
    assert (run_cli("release", "keygen", tmp_path / "a.key").code, list(tmp_path.iterdir())) == (2, [])
    assert run_cli("release", "keygen", tmp_path / "a.key", "--json").json["encrypted"]
    assert not keys.load_signer(tmp_path / "a.key").development


def test_an_unencrypted_key_brings_a_warning_unless_asked_for(tmp_path):
    assert "not encrypted" in run_cli("release", "keygen", tmp_path / "a.key").err
    assert run_cli("release", "keygen", tmp_path / "b.key", "--no-passphrase").err == ""


@pytest.mark.parametrize("name", ["a.key", "a.pem", "a.pub", "b.pub"])
def test_neither_half_of_a_key_is_overwritten(tmp_path, name):
    keys.generate(tmp_path / "a.key")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_cli("release", "keygen", tmp_path / name).code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_key_saved_on_windows_still_reads(tmp_path):
    signer = keys.generate(tmp_path / "a.key")
    public = tmp_path / "a.pub"
    public.write_bytes(public.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert keys.load_public(public).hint == signer.public.hint


def test_the_wrong_half_or_curve_is_named(tmp_path):
    keys.generate(tmp_path / "a.key")
    with pytest.raises(Failure, match="is a private key"):
        keys.load_public(tmp_path / "a.key")
    other = ec.generate_private_key(ec.SECP384R1())
    pem = other.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "b.key").write_bytes(pem)
    for name in ("a.pub", "b.key"):
        with pytest.raises(Failure, match="not a P-256 or Ed25519 private key"):
            keys.load_signer(tmp_path / name)
