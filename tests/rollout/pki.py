"""A private CA and one server certificate."""

from omnia_guest.core import process
from omnia_guest.core.findings import Stage


def certificates(folder, *addresses):
    def request(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        argv = ["openssl", "req", "-x509", "-days", "30", "-subj", f"/CN={name}", "-out", f"{name}.crt"]
        process.run([*argv, *key, *more], stage=Stage.PROVIDER, timeout=60, cwd=folder)

    request("ca", "-addext", "keyUsage=keyCertSign")
    names = ",".join(f"IP:{address}" for address in addresses)
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    request("server", "-CA", "ca.crt", "-CAkey", "ca.key", *extensions)
