"""The guest's Kubernetes files, API server and etcd. Client keys never leave the guest."""

import base64
import functools
import http.client
import os
import re
import ssl
import time
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

from .system import STATE, read

KUBERNETES = Path("/etc/kubernetes")
PKI = KUBERNETES / "pki"
KUBELET_CLIENT = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")  # its certificate, then its key
AUDIT_POLICY = KUBERNETES / "hardening/audit-policy.yaml"
KUBELET_HARDENING = KUBERNETES / "patches/kubeletconfiguration-hardening.json"
_NO_ADMIN = "this node has no admin.conf"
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
    hardened_worker = KUBELET_HARDENING.exists() and not (api_server or (PKI / "ca.key").exists())
    return {
        "claim": read(STATE / "claim.json"),
        "certificates": _certificates(),
        "manifests": sorted(path.stem for path in KUBERNETES.glob("manifests/*.yaml")),
        # Not kubelet.conf: a joining kubelet writes that before it has a certificate.
        "kubelet_enrolled": KUBELET_CLIENT.exists(),
        "kubelet_certificate": "".join(re.findall(_CERTIFICATE, read(KUBELET_CLIENT) or "")),
        "kubelet_configured": Path("/var/lib/kubelet/config.yaml").exists(),
        "etcd_data": Path("/var/lib/etcd/member").exists(),
        "hardened": AUDIT_POLICY.exists() or str(AUDIT_POLICY) in api_server or hardened_worker,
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


def _requests(
    trust: tuple[str, bytes], server: str, seconds: float, *requests: dict[str, Any]
) -> list[_Reply]:
    """On one connection: to open it costs more than a request does."""
    replies: list[_Reply] = []
    try:
        connection = http.client.HTTPSConnection(server, timeout=seconds, context=_context(*trust))
        with closing(connection):
            for request in requests:
                connection.request(**request)
                response = connection.getresponse()
                replies.append({"status": response.status, "body": response.read().decode(errors="replace")})
    except (OSError, ValueError, http.client.HTTPException) as error:
        replies += [{"status": 0, "body": str(error) or type(error).__name__}] * (
            len(requests) - len(replies)
        )
    return replies


def _admin() -> tuple[str, bytes] | None:
    admin = read(KUBERNETES / "admin.conf")
    identity = _embedded(admin, "client-certificate") + _embedded(admin, "client-key")
    return None if admin is None else (read(PKI / "ca.crt") or "", identity)


def _as_admin(server: str, seconds: float, *requests: dict[str, Any]) -> list[_Reply]:
    if not (trust := _admin()):
        return [{"status": 0, "body": _NO_ADMIN}] * len(requests)
    return _requests(trust, server, seconds, *requests)


def api(server: str, method: str, path: str, body: str | None, content_type: str, seconds: float) -> _Reply:
    request = {"method": method, "url": path, "headers": {"Content-Type": content_type}}
    return _as_admin(server, seconds, request | {"body": body.encode() if body else None})[0]


def api_reads(server: str, paths: list[str], seconds: float) -> list[_Reply]:
    return _as_admin(server, seconds, *({"method": "GET", "url": path} for path in paths))


def api_exec(server: str, path: str, seconds: float) -> tuple[str, str]:
    """A command's output in a pod, and its errors. `kubectl exec` is slow to start."""
    if not (trust := _admin()):
        return "", _NO_ADMIN
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers |= {"Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode()}
    headers |= {"Sec-WebSocket-Protocol": "v4.channel.k8s.io"}
    out, errors, end = b"", b"", time.monotonic() + seconds
    try:
        with closing(http.client.HTTPSConnection(server, timeout=seconds, context=_context(*trust))) as link:
            link.request("GET", path, headers=headers)
            if (response := link.getresponse()).status != http.HTTPStatus.SWITCHING_PROTOCOLS:
                return "", response.read().decode(errors="replace")
            # Each frame's first byte is its channel: 1 output, 2 errors, 3 the outcome. 0x88 is the last.
            while len(head := response.fp.read(2)) == 2 and head[0] != 0x88 and time.monotonic() < end:
                wide = {126: 2, 127: 8}.get(head[1])
                frame = response.fp.read(int.from_bytes(response.fp.read(wide)) if wide else head[1])
                if frame[:1] == b"\1":
                    out += frame[1:]
                elif b'"Success"' not in frame:
                    errors += frame[1:]
    except (OSError, ValueError, http.client.HTTPException) as error:
        errors += (str(error) or type(error).__name__).encode()
    return out.decode(errors="replace"), errors.decode(errors="replace")


def etcd(path: str, body: str | None, seconds: float) -> _Reply:
    """Ask the local member, through its JSON gateway."""
    identity = "".join(read(PKI / f"etcd/healthcheck-client.{k}") or "" for k in ("crt", "key"))
    request = {"method": "GET" if body is None else "POST", "url": path, "body": body}
    return _requests(
        (read(PKI / "etcd/ca.crt") or "", identity.encode()), "127.0.0.1:2379", seconds, request
    )[0]
