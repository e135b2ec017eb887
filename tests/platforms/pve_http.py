"""The stand-in's HTTPS side, on loopback: TLS, the token, and the habits of Proxmox's own HTTP server."""

import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

SECRET = "0e2f6a1c-5b7d-4c3e-9a18-7d64b2f0c9e5"
TOKEN = f"lab@pve!qualify={SECRET}"


class Refusal(Exception):
    def __init__(self, status, reason, errors=None):
        self.status, self.reason, self.errors = status, reason, errors


class Hangup(Exception):
    """The connection is closed with no reply."""


@contextmanager
def serving(answer, certificate):
    """Yields the URL. `answer(method, path, values, upload)` gives a reply's data, or bytes to send as is."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket, server.answer = context.wrap_socket(server.socket, server_side=True), answer
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        status, reason = 200, "OK"
        try:
            data = self._answer()
            body = data if isinstance(data, bytes) else json.dumps({"data": data}).encode()
        except Hangup:
            self.close_connection = True
            return
        except Refusal as refusal:
            # The reason is in the status line. Before version 9 it is nowhere else.
            status, reason = refusal.status, refusal.reason
            body = json.dumps(
                {"data": None} | ({"errors": refusal.errors} if refusal.errors else {})
            ).encode()
        self.send_response(status, reason)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _answer(self):
        if "Transfer-Encoding" in self.headers:
            raise Refusal(501, "chunked transfer encoding not supported")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != f"PVEAPIToken={TOKEN}":
            raise Refusal(401, "authentication failure")
        if body and self.command not in ("POST", "PUT"):
            raise Refusal(501, f"Unexpected content for method '{self.command}'")
        url, upload = urlsplit(self.path), None
        if boundary := self.headers.get_param("boundary"):
            values, upload = _multipart(body, boundary)
        else:
            values = dict(parse_qsl(body.decode() or url.query))
        return self.server.answer(self.command, unquote(url.path).removeprefix("/api2/json"), values, upload)

    def log_message(self, *_):
        pass


def _multipart(body, boundary):
    """Proxmox looks for the fields in one order, and takes the file for the last."""
    parts = [part.split(b"\r\n\r\n", 1) for part in body.split(f"--{boundary}".encode())[1:-1]]
    names = [re.search(rb' name="(.*?)"', head)[1].decode() for head, _ in parts]
    if names not in (["content", "filename"], ["content", "checksum-algorithm", "checksum", "filename"]):
        raise Refusal(500, "upload failed")
    values = {name: data[:-2].decode() for name, (_, data) in zip(names, parts[:-1], strict=False)}
    head, data = parts[-1]
    return values | {"filename": re.search(rb'filename="(.*?)"', head)[1].decode()}, data[:-2]
