"""A bench whose guests and product say what a test scripts, to show that each check can fail."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from omnia_guest.inventory.site import Node
from omnia_guest.qualify.bench import Bench, Seat
from omnia_guest.qualify.hardware import Hardware
from omnia_guest.qualify.product import Reply
from omnia_guest.qualify.provider import Guest


@dataclass
class ScriptedMachine:
    text: str = "systemd[1]: Started.\n"
    events: list = field(default_factory=list)
    on: bool = True

    def console(self):
        return self.text

    def running(self):
        return self.on

    def disturbances(self):
        return self.events


def facts_of(hardware):
    return hardware.model_dump(mode="json") | {
        "arch": "x86_64",
        "nic_models": [hardware.nic_model],
        "datasource": hardware.datasource,
        "memory_mib": hardware.memory_mib - 110,
    }


def healthy(count=1, hardware=None):
    hardware = hardware or Hardware(secure_boot=True)
    seats, nodes = [], []
    for number in range(1, count + 1):
        node = Node(hostname=f"kcp{number}", address="127.0.0.1")
        seen = {
            "boot_id": "first",
            "machine_id": f"id{number}",
            "host_key": f"key{number}",
            "failed_units": "",
        }
        seen |= {"secure_boot": "1", "setup_mode": "0", "microsoft_keys": "1", "root_bytes": str(19 << 30)}
        seats.append(Seat(Guest("test", node, hardware, None, None), ScriptedMachine(), seen))
        states = {"reachability": "reachable", "configuration": "configured", "application": "ready"}
        nodes.append(
            {"hostname": node.hostname, "facts": facts_of(hardware), "holds_vip": number == 1} | states
        )
    reply = Reply(
        "configure", 0, {"findings": [], "nodes": nodes, "checks": [{"name": "a", "result": "passed"}]}
    )
    bench = Bench(SimpleNamespace(patience=lambda seconds: 0), None, None, seats, None, reply)
    bench.product = SimpleNamespace(on_site=lambda *_, **__: bench.reply)
    bench.shell = lambda *_: "first\n"
    return bench


def exits(bench, code, **finding):
    whole = {
        "severity": "error",
        "node": "kcp1",
        "field": None,
        "message": "",
        "fix": "",
        "owner": "",
    } | finding
    findings = [*bench.reply.body["findings"], whole] if finding else bench.reply.body["findings"]
    bench.reply = Reply("any", code, bench.reply.body | {"findings": findings})
