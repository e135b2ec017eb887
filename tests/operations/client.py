"""A client that writes through the VIP without a pause, and remembers what was acknowledged."""

import base64
import http.client
import itertools
import json
import re
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress

from tests.cluster.site import VIP

INTERVAL = 0.1
PATH = "/api/v1/namespaces/default/configmaps"


class Client:
    def __init__(self, network, node):
        self.network = network
        config = node.sh("cat /etc/kubernetes/admin.conf").stdout
        parts = {key: base64.b64decode(data) for key, data in re.findall(r"([\w-]+)-data: (\S+)", config)}
        identity = network.folder / "client.pem"
        identity.write_bytes(parts["client-certificate"] + parts["client-key"])
        self._tls = ssl.create_default_context(cadata=parts["certificate-authority"].decode())
        self._tls.load_cert_chain(identity)
        self._prefix = f"write-{time.time_ns()}"
        self.acknowledged = []
        self.failed = 0
        self._times = []

    @contextmanager
    def polling(self):
        stop = threading.Event()
        thread = threading.Thread(target=self._poll, args=(stop,))
        self._times.append(time.monotonic())
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            self._times.append(time.monotonic())

    @property
    def longest_gap(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self._times))

    def lost(self):
        with self.network.inside():
            status, body = self._ask("GET", None, 60)
        assert status == 200, body
        return set(self.acknowledged) - {item["metadata"]["name"] for item in json.loads(body)["items"]}

    def summary(self):
        return (
            f"{len(self.acknowledged)} writes acknowledged, {len(self.lost())} of them lost; "
            f"{self.failed} tries failed; longest gap {self.longest_gap:.1f} s"
        )

    def _poll(self, stop):
        with self.network.inside():
            for number in itertools.count():
                name, status = f"{self._prefix}-{number}", 0
                with suppress(OSError, http.client.HTTPException):
                    status, _ = self._ask("POST", json.dumps({"metadata": {"name": name}}), 2)
                if status == 201:
                    self.acknowledged.append(name)
                    self._times.append(time.monotonic())
                else:
                    self.failed += 1
                if stop.wait(INTERVAL):
                    return

    def _ask(self, method, body, seconds):
        with closing(
            http.client.HTTPSConnection(VIP, 6443, timeout=seconds, context=self._tls)
        ) as connection:
            connection.request(method, PATH, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
