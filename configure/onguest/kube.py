"""The guest's Kubernetes files, API server and etcd. Client keys never leave the guest."""

import base64
import functools
import http.client
import os
import re
import ssl
from pathlib import Path
from typing import Any, TypedDict

from .system import STATE, read

KUBERNETES = Path("/etc/kubernetes")
PKI = KUBERNETES / "pki"
KUBELET_CLIENT = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")  # its certificate, then its key
AUDIT_POLICY = KUBERNETES / "hardening/audit-policy.yaml"
_CERTIFICATE = r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n"


class _Reply(TypedDict):
    status: int  # 0 when there was no answer, and the body says why
    body: str


def _certificates() -> dict[str, str]:
    found = {str(path.relative_to(PKI)): read(path) or "" for path in PKI.rglob("*.crt")}
    for path in KUBERNETES.glob("*.conf"):
        # The kubelet renews its own certificate.
        if path.name != "kubelet.conf" and (data := _embedded(read(path), "client-certificate")):
            found[path.name] = data.decode(errors="replace")
    return found


def kubernetes_state() -> dict[str, Any]:
    api_server = read(KUBERNETES / "manifests/kube-apiserver.yaml") or ""
    return {
        "claim": read(STATE / "claim.json"),
        "certificates": _certificates(),
        "manifests": sorted(path.stem for path in KUBERNETES.glob("manifests/*.yaml")),
        # Not kubelet.conf: a joining kubelet writes that before it has a certificate.
        "kubelet_enrolled": KUBELET_CLIENT.exists(),
        "kubelet_certificate": "".join(re.findall(_CERTIFICATE, read(KUBELET_CLIENT) or "")),
        "kubelet_configured": Path("/var/lib/kubelet/config.yaml").exists(),
        "etcd_data": Path("/var/lib/etcd/member").exists(),
        "hardened": AUDIT_POLICY.exists() or str(AUDIT_POLICY) in api_server,
    }


def _embedded(kubeconfig: str | None, key: str) -> bytes:
    match = re.search(rf"{key}-data: ((?:[A-Za-z0-9+/=]{{4}})+)", kubeconfig or "")
    return base64.b64decode(match[1]) if match else b""


@functools.lru_cache(maxsize=4)
def _context(authority: str, identity: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    with os.fdopen(os.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(identity)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _request(trust: tuple[str, bytes], server: str, seconds: float, **request: Any) -> _Reply:
    try:
        connection = http.client.HTTPSConnection(server, timeout=seconds, context=_context(*trust))
        try:
            connection.request(**request)
            response = connection.getresponse()
            return {"status": response.status, "body": response.read().decode(errors="replace")}
        finally:
            connection.close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        return {"status": 0, "body": str(error) or type(error).__name__}


def api(server: str, method: str, path: str, body: str | None, content_type: str, seconds: float) -> _Reply:
    admin = read(KUBERNETES / "admin.conf")
    if admin is None:
        return {"status": 0, "body": "this node has no admin.conf"}
    identity = _embedded(admin, "client-certificate") + _embedded(admin, "client-key")
    return _request(
        (read(PKI / "ca.crt") or "", identity),
        server,
        seconds,
        method=method,
        url=path,
        body=body.encode() if body else None,
        headers={"Content-Type": content_type},
    )


def etcd(path: str, body: str | None, seconds: float) -> _Reply:
    """Ask the local member, through its JSON gateway."""
    identity = "".join(read(PKI / f"etcd/healthcheck-client.{k}") or "" for k in ("crt", "key"))
    return _request(
        (read(PKI / "etcd/ca.crt") or "", identity.encode()),
        "127.0.0.1:2379",
        seconds,
        method="GET" if body is None else "POST",
        url=path,
        body=body,
    )
