"""A web server that may want a login, a real proxy, and the ways to put a secret in a URL."""

import base64
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from omnia_guest.core import wait

from tests.builder.registry import closed_port

SECRET = "Xq7z"  # too short to be registered, so only its place in the URL can hide it
# Each with the login and the query that the server must get.
FORMS = {
    f"http://{SECRET}@HOST/a": (f"{SECRET}:", ""),
    f"http://:{SECRET}@HOST/a": (f":{SECRET}", ""),
    f"http://HOST/a?token={SECRET}": (None, f"token={SECRET}"),
    f"http://HOST/a?v=1&X-Amz-Signature={SECRET}%2B": (None, f"v=1&X-Amz-Signature={SECRET}%2B"),
    f"http://bob:{SECRET}@HOST/a": (f"bob:{SECRET}", ""),
    f"http://bob:{SECRET}@{SECRET}@HOST/a": (f"bob:{SECRET}@{SECRET}", ""),
    f"http://bob:{SECRET}%40%2F@HOST/a": (f"bob:{SECRET}@/", ""),
    f"http://bob:{SECRET}/#{SECRET}@HOST/a": (f"bob:{SECRET}/#{SECRET}", ""),
}
NO_SCHEME = [f"bob:{SECRET}@HOST/a", f"bob:{SECRET}@{SECRET}@HOST"]


class _Handler(SimpleHTTPRequestHandler):
    def _admitted(self):
        given = base64.b64decode(self.headers.get("Authorization", " ").partition(" ")[2]).decode()
        self.server.asked.append(self)
        if self.server.wants in (None, (given or None, self.path.partition("?")[2])):
            return True
        return self.send_error(401)

    def do_GET(self):
        if self._admitted():
            super().do_GET()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self._admitted():
            self.send_response(204)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, *, wants=None, certificate=None, address="127.0.0.1"):
    """Yields the server, with its `host` and what it was `asked`. `wants` is a value of FORMS."""
    with ThreadingHTTPServer((address, 0), partial(_Handler, directory=folder)) as server:
        server.wants, server.asked, server.host = wants, [], f"{address}:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def proxying(folder, address="127.0.0.1"):
    """tinyproxy, which wants the login staff:SECRET. Yields its address, and a way to count its requests."""
    port, log = closed_port(), folder / "proxy.log"
    (folder / "proxy.conf").write_text(f"Listen {address}\nPort {port}\nBasicAuth staff {SECRET}\n")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    with (
        log.open("w") as file,
        subprocess.Popen(["tinyproxy", "-d", "-c", folder / "proxy.conf"], stdout=file) as proxy,
    ):
        try:
            assert wait.until(listening, timeout=60, interval=0.02)
            yield f"{address}:{port}", lambda: log.read_text().count("Request (file descriptor")
        finally:
            proxy.kill()
