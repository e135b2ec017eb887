"""A stand-in for OpenCHAMI's SMD, BSS and boot-service, their gateway, and the server of the boot files.

Its paths, fields and statuses follow the projects' published APIs, and `test_openchami.py` holds it
against them. The gateway routes as Omnia's HAProxy does: boot-service lies under /boot-service/, and
a path with no service behind it gets 503. What still differs: a token is not a JWT, it ends after a
number of requests and not of seconds, and one path gives out new ones to anyone; a restart is a run
of failed requests, and spares the boot files; boot-service is never slow, and its BSS-style API only lists.
"""

import itertools
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "token-of-the-stand-in"
BOOT_KEYS = ("kernel", "initrd", "params")
# What requests meet while the gateway restarts. After "late", a 504, the service has done the work.
RESTART = ("cut", 503, 502, "late")


class StandIn:
    def __init__(self, api="bss"):
        self.api, self.url = api, None
        self.nodes = {}  # functional group by MAC
        self.parameters = {}  # BSS: by MAC
        self.cloud_init = None  # BSS on etcd, which files nodes under their ids: by MAC
        self.configurations = {}  # boot-service: by uid
        self.files = {}
        self.exchanges = []  # method, path, request body, status, response body
        self.prefix, self.legacy = "/boot-service", False
        self.token, self.token_lasts, self.restarts_every = TOKEN, None, None  # both in requests
        self.coming = []  # faults that the next requests meet
        self.fail_writes = []  # the same, for writes alone
        self.met = []  # each fault and refusal
        self._uses, self._served, self._serial = 0, 0, itertools.count(1)

    @property
    def token_command(self):
        fetch = f"u.urlopen('{self.url}/tokensmith/token', context=ssl._create_unverified_context())"
        return f'no_proxy="*" python3 -c "import ssl, urllib.request as u; print({fetch}.read().decode())"'

    def expire(self):
        self.token, self._uses = f"{TOKEN}-{next(self._serial)}", 0

    def through_the_gateway(self, method, path, body, authorization):
        """A status and a body, or None if the connection is cut."""
        faults = self.coming or (self.fail_writes if method != "GET" else [])
        fault = faults.pop(0) if faults else None
        self.met += [fault] if fault else []
        if fault not in (None, "late"):
            return None if fault == "cut" else (fault, b"<html><body><h1>Unavailable</h1></body></html>")
        self._served += 1
        if self.restarts_every and not self._served % self.restarts_every:
            self.coming += RESTART
        status, data = self._routed(method, path, body, authorization)
        return (504, b"<html><body><h1>Gateway Time-out</h1></body></html>") if fault else (status, data)

    def _routed(self, method, path, body, authorization):
        if path == "/tokensmith/token":
            return 200, self.token.encode()
        boot = "/boot/v1" if self.api == "bss" else self.prefix
        if not path.startswith(("/hsm/v2/", f"{boot}/")):
            return 503, b"<html><body><h1>No server is available</h1></body></html>"
        if authorization != f"Bearer {self.token}":
            self.met.append(401)
            return 401, b"token is unauthorized"
        self._uses += 1
        if self._uses == self.token_lasts:
            self.expire()
        path = path.removeprefix(self.prefix)
        status, answer = self.answer(method, path, body)
        self.exchanges.append((method, path, body, status, answer))
        return status, b"" if answer is None else json.dumps(answer).encode()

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
            ) or int(not any(spec.get(key) for key in ("macs", "nids", "hosts", "groups")))  # a catch-all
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
            case "GET", ["boot", "v1", "bootparameters"], "boot-service" if self.legacy:
                return 200, [each["spec"] for each in self.configurations.values()]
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
        server.stand_in, server.one_at_a_time = self, threading.Lock()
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
            answer = 200, stand_in.files[self.path]
        else:
            with self.server.one_at_a_time:
                token = self.headers.get("Authorization")
                answer = stand_in.through_the_gateway(self.command, self.path, body, token)
        if not answer:
            return
        status, data = answer
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_PATCH = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
