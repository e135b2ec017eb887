"""Certificates for the tests' own servers."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from omnia_guest.core import files

_CA = x509.BasicConstraints(ca=True, path_length=None)
_PEM = serialization.Encoding.PEM


def certificate(path, address="127.0.0.1", key_path=None):
    """Write a certificate that is its own CA to `path`, and its key, by default beside it."""
    key = ec.generate_private_key(ec.SECP256R1())
    _write(path, _sign(path.stem, key, path.stem, key, _for(address), _CA), key, key_path)
    return path


def issued(path, authority, address="127.0.0.1"):
    """Write a server's certificate to `path`, its key beside it, and its new CA to `authority`.

    The CA has no keyUsage, as Proxmox's own had none before pve-cluster 9.1.2.
    """
    key, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    files.write(authority, _sign("private CA", signer, "private CA", signer, _CA))
    _write(path, _sign(path.stem, key, "private CA", signer, _for(address)), key)
    return path


def _for(address):
    return x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])


def _sign(subject, key, issuer, signer, *extensions):
    names = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, each)]) for each in (issuer, subject))
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        *names, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
    )
    own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    for each in (*extensions, own, x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())):
        builder = builder.add_extension(each, critical=each is _CA)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)


def _write(path, signed, key, key_path=None):
    files.write(path, signed)
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files.write(key_path or path.with_suffix(".key"), private)
