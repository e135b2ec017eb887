"""A bench whose guests and product say what a test scripts, to show that each check can fail."""

from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from omnia_guest.core.findings import USUAL_OWNER, Stage
from omnia_guest.inventory.site import Node
from omnia_guest.qualify.lab.product import Reply
from omnia_guest.qualify.lab.provider import Guest
from omnia_guest.qualify.lab.scenario_state import Bench, Seat


@dataclass
class ScriptedMachine:
    text: str = "systemd[1]: Started.\n"
    events: list = field(default_factory=list)
    on: bool = True
    link: bool = True
    agent: dict = field(default_factory=dict)  # its reply, by command
    definition: Path = Path("vm.xml")

    def console(self):
        return self.text

    def running(self):
        return self.on

    def disturbances(self):
        return self.events

    def set_link(self, up):
        self.link = up

    def plug_seed(self):
        self.seeded = True

    def ask_agent(self, command, arguments=None):
        return self.agent.get(command, {"error": {"desc": "not connected"}})


class ScriptedProduct:
    """`site` answers every command on the site, and `offline` the others, such as check-vm."""

    def __init__(self, site, offline):
        self.site, self.offline = site, offline

    def on_site(self, *_):
        return self.site

    def run(self, *_, seconds):
        return self.offline

    def confined(self, argv):
        return argv  # no wall


def facts_of(hardware, live):
    same = {"firmware", "secure_boot", "machine", "disk_controller", "vcpus", "guest_agent"}
    facts = hardware.model_dump(mode="json", include=same)
    facts |= {"arch": "x86_64", "nic_models": [hardware.nic_model]}
    if not live:
        return facts | {"memory_mib": hardware.memory_mib, "cpu_model": "qemu64"}
    facts |= {
        "datasource": hardware.datasource,
        "seed_bus": hardware.seed_bus,
        "cpu_flags": hardware.cpu_flags,
    }
    return facts | {"memory_mib": hardware.memory_mib - 110, "cpu_model": "QEMU Virtual CPU version 2.5+"}


def healthy(scenario):
    """Its guests have booted, and the product has found them configured and ready."""
    seats, nodes = [], []
    for number, hardware in enumerate(scenario.guests, 1):
        node = Node(hostname=f"kcp{number}", address="127.0.0.1")
        seen = {"boot_id": "first", "machine_id": f"id{number}", "host_key": f"key{number}"}
        seen |= {"failed_units": "", "secure_boot": str(int(hardware.secure_boot)), "setup_mode": "0"}
        seen |= {"microsoft_keys": "1", "root_bytes": str(19 << 30)}
        seats.append(Seat(Guest("test", node, hardware, None, None), ScriptedMachine(), seen))
        states = {"reachability": "reachable", "configuration": "configured", "application": "ready"}
        facts = facts_of(hardware, live=True)
        nodes.append({"hostname": node.hostname, "facts": facts, "holds_vip": number == 1} | states)
    body = {"findings": [], "nodes": nodes, "changes": [], "checks": [{"name": "a", "result": "passed"}]}
    defined = {"findings": [], "vms": [{"facts": facts_of(scenario.guests[0], live=False)}]}
    product = ScriptedProduct(Reply("any", 0, body), Reply("check-vm", 0, defined))
    plan = SimpleNamespace(patience=lambda seconds: 0, hidden=[])
    site = SimpleNamespace(cluster=SimpleNamespace(vip="127.0.0.100"))
    bench = Bench(plan, scenario, site, seats, product, product.site)
    guests_say(bench, "first\n")
    return bench


def guests_say(bench, output):
    bench.shell = lambda *_: output


def failing(reply, code, *fields, node="kcp1", **more):
    """The same reply, with this exit code and an error for each field."""
    stage = list(Stage)[code - 1]
    usual = {"severity": "error", "stage": stage, "owner": USUAL_OWNER[stage], "message": "", "fix": ""}
    findings = [usual | {"node": node, "field": name} | more for name in fields]
    nodes = [dict(each) for each in reply.body.get("nodes", [])]
    return Reply(reply.command, code, reply.body | {"findings": findings, "nodes": nodes})
