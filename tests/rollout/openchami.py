"""A stand-in for OpenCHAMI's SMD, BSS and boot-service, and for the server of the boot files.

Its paths, fields and statuses follow the projects' published APIs.
`test_openchami.py` holds it against them.
"""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "token-of-the-stand-in"
BOOT_KEYS = ("kernel", "initrd", "params")


class StandIn:
    def __init__(self, api="bss"):
        self.api, self.url = api, None
        self.nodes = {}  # functional group by MAC
        self.parameters = {}  # BSS: by MAC
        self.cloud_init = None  # BSS on etcd, which files nodes under their ids: by MAC
        self.configurations = {}  # boot-service: by uid
        self.files = {}
        self.exchanges = []  # method, path, request body, status, response body

    def provision(self, group, macs, boot):
        """As Omnia does: a functional group at a time."""
        self.nodes |= dict.fromkeys(macs, group)
        self.parameters |= dict.fromkeys(macs, boot)
        self.configurations[group] = {
            "metadata": {"name": group, "uid": group},
            "spec": {"macs": macs, **boot},
        }

    def boots(self, mac):
        if self.api == "bss":
            return self.parameters[mac]
        node = self.node(mac)

        def rank(configuration):
            spec = configuration["spec"]
            score = (
                100 * spec.get("macs", []).count(mac)
                + 75 * spec.get("nids", []).count(node["nid"])
                + 50 * sum(host in ("*", node["xname"]) for host in spec.get("hosts", []))
                + 25 * spec.get("groups", []).count(self.nodes[mac])
            )
            return -score, -spec.get("priority", 0), configuration["metadata"]["name"]

        best = min(self.configurations.values(), key=rank)
        return {key: best["spec"][key] for key in BOOT_KEYS}

    def node(self, mac):
        index = list(self.nodes).index(mac)
        return {
            "xname": f"x1000c0s{index}b0n0",
            "nid": index + 1,
            "bootMac": mac,
            "groups": [self.nodes[mac]],
        }

    @property
    def writes(self):
        return [(method, path, body) for method, path, body, *_ in self.exchanges if method != "GET"]

    def answer(self, method, path, body):
        ids = {mac: self.node(mac)["xname"] for mac in self.nodes}
        match method, path.strip("/").split("/"), self.api:
            case "GET", ["hsm", "v2", "service", "ready"], _:
                return 200, {"code": "0", "message": "HSM is healthy"}
            case "GET", ["hsm", "v2", "Inventory", "EthernetInterfaces"], _:
                return 200, [
                    {"ID": mac.replace(":", ""), "MACAddress": mac, "ComponentID": ids[mac]} for mac in ids
                ]
            case "GET", ["hsm", "v2", "groups"], _:
                members = {
                    group: [ids[mac] for mac in ids if self.nodes[mac] == group]
                    for group in self.nodes.values()
                }
                return 200, [{"label": group, "members": {"ids": members[group]}} for group in members]
            case "GET", ["boot", "v1", "bootparameters"], "bss" if self.cloud_init is not None:
                return 200, [
                    {"hosts": [ids[mac]], **boot, "cloud-init": self.cloud_init.get(mac, {})}
                    for mac, boot in self.parameters.items()
                ]
            case "GET", ["boot", "v1", "bootparameters"], "bss":
                return 200, [{"macs": [mac], **boot} for mac, boot in self.parameters.items()]
            case "PUT", ["boot", "v1", "bootparameters"], "bss":
                self.parameters |= {mac: {key: body[key] for key in BOOT_KEYS} for mac in body["macs"]}
                for mac in body["macs"] if self.cloud_init else ():
                    self.cloud_init.pop(mac, None)
                return 200, None
            case "PATCH", ["boot", "v1", "bootparameters"], "bss":
                macs = [mac for mac in ids if ids[mac] in body["hosts"]]
                self.parameters |= {mac: {key: body[key] for key in BOOT_KEYS} for mac in macs}
                return 200, None
            case "GET", ["nodes"], "boot-service":
                return 200, [{"spec": self.node(mac)} for mac in self.nodes]
            case "GET", ["bootconfigurations"], "boot-service":
                return 200, list(self.configurations.values())
            case "POST", ["bootconfigurations"], "boot-service":
                uid = f"boot-{len(self.exchanges)}"
                self.configurations[uid] = {
                    "metadata": {**body["metadata"], "uid": uid},
                    "spec": body["spec"],
                }
                return 201, self.configurations[uid]
            case "PUT", ["bootconfigurations", uid], "boot-service" if uid in self.configurations:
                self.configurations[uid]["spec"] = body["spec"]
                return 200, self.configurations[uid]
            case "DELETE", ["bootconfigurations", uid], "boot-service" if uid in self.configurations:
                del self.configurations[uid]
                return 200, {"uid": uid}
        return 404, {"title": "Not Found"}

    @contextmanager
    def serving(self, address, pki):
        server = ThreadingHTTPServer((address, 0), _Handler)
        server.stand_in = self
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pki / "server.crt", pki / "server.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        self.url = f"https://{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        stand_in = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.path in stand_in.files:
            status, data = 200, stand_in.files[self.path]
        elif self.headers.get("Authorization") != f"Bearer {TOKEN}":
            status, data = 401, b"{}"
        else:
            status, answer = stand_in.answer(self.command, self.path, body)
            stand_in.exchanges.append((self.command, self.path, body, status, answer))
            data = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_PATCH = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
