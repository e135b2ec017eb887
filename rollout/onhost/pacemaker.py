"""The HA contract for Pacemaker. The active OIM runs `options.resource`, or has it promoted."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree

from .common import Refused, alone, attempt, run


class Cluster:
    def __init__(self, request: dict[str, Any]) -> None:
        self.node, self.peer, self.seconds = request["node"], request["peer"], request["seconds"]
        if not (resource := request["options"].get("resource")):
            raise Refused(
                "Set oim.ha.options.resource to the resource, group or promotable clone of the OIM."
            )
        self.name = resource
        self._settle()

    def status(self) -> dict[str, Any]:
        nodes = {each.get("name"): each for each in self.tree.findall("nodes/node")}
        if missing := [name for name in (self.node, self.peer) if name not in nodes]:
            raise Refused(f"Pacemaker has no node {missing[0]}; its nodes are {', '.join(map(str, nodes))}.")
        problems = [
            f"Pacemaker has this node as {word}."
            for word in ("standby", "maintenance", "pending", "shutdown")
            if nodes[self.node].get(word) == "true"
        ]
        if any(each.get("managed") == "false" for each in self.members):
            problems.append(f"Pacemaker is not managing {self.name}.")
        quorate = self.tree.find("summary/current_dc[@with_quorum='true']") is not None
        both = all(
            nodes[name].get("online") == "true" and nodes[name].get("unclean") != "true"
            for name in (self.node, self.peer)
        )
        if not (quorate and both and self.settled):
            return {
                "active": None,
                "problems": [*problems, "Pacemaker is not at rest with quorum and both nodes online."],
            }
        if self.active == [self.node] and not self._whole():
            problems.append(f"Not all of {self.name} is running.")
        return {"active": self.active, "problems": problems}

    def bar(self) -> dict[str, Any]:
        if self.active != [self.peer]:
            raise Refused(f"{self.peer} is no longer the one active host, so {self.node} is left alone.")
        self._constrain("bar", self.node, "-INFINITY")
        return {}

    def admit(self) -> dict[str, Any]:
        self._lift("bar", self.node)
        return {}

    def switch(self) -> dict[str, Any]:
        # A preference, not a ban of the peer: if the start fails here, Pacemaker goes back there unaided.
        self._lift("prefer", self.peer)
        if self.tree.find(f"failures/failure[@node='{self.node}']") is not None:
            run("crm_resource", "--cleanup", "--resource", self.name, "--node", self.node)
        self._lift("bar", self.node)
        self._constrain("prefer", self.node, "INFINITY")
        try:
            self._settle()
            # crm_mon shows a resource as active from the moment that its start begins.
            if not self.settled:
                raise Refused(
                    f"Pacemaker is still at work {self.seconds} s after {self.name} was sent to {self.node}."
                )
            if self.active != [self.node] or not self._whole():
                failures = [
                    f"{each.get('op_key')} on {each.get('node')}: {each.get('exitstatus')}"
                    for each in self.tree.findall("failures/failure")
                ]
                raise Refused(f"{self.name} did not start on {self.node}. {'; '.join(failures)}".strip())
            self._constrain("bar", self.peer, "-INFINITY")
        finally:
            self._lift("prefer", self.node)
        return {}

    def _settle(self) -> None:
        self.settled = not attempt(
            "crm_resource", "--wait", f"--timeout={self.seconds}s", seconds=self.seconds + 10
        ).returncode
        self.tree = ElementTree.fromstring(run("crm_mon", "--output-as=xml", "--inactive"))
        found = [each for each in self.tree.iterfind("resources/*") if each.get("id") == self.name]
        if not found:
            raise Refused(f"Pacemaker has no top-level resource named {self.name}.")
        self.promotable = found[0].get("multi_state") == "true"
        self.members = list(found[0].iter("resource"))
        self.serving = [
            each for each in self.members if not self.promotable or each.get("role") in ("Promoted", "Master")
        ]
        self.active = sorted({str(node.get("name")) for each in self.serving for node in each.iter("node")})

    def _whole(self) -> bool:
        return all(each.get("active") == "true" and each.get("failed") != "true" for each in self.serving)

    def _constrain(self, kind: str, node: str, score: str) -> None:
        role = {"role": "Promoted"} if self.promotable else {}
        xml = _location(kind, node, rsc=self.name, node=node, score=score, **role)
        run("cibadmin", "--modify", "--allow-create", "--scope", "constraints", "--xml-text", xml)

    def _lift(self, kind: str, node: str) -> None:
        run("cibadmin", "--delete", "--scope", "constraints", "--xml-text", _location(kind, node))


def _location(kind: str, name: str, /, **attributes: str) -> str:
    """Our constraints have ids of their own, so an administrator's bans and moves are never cleared."""
    element = ElementTree.Element("rsc_location", {"id": f"omnia-rollout-{kind}-{name}", **attributes})
    return ElementTree.tostring(element, encoding="unicode")


def work(request: dict[str, Any]) -> dict[str, Any]:
    with alone():
        cluster = Cluster(request)
        actions = {
            "status": cluster.status,
            "bar": cluster.bar,
            "admit": cluster.admit,
            "switch": cluster.switch,
        }
        return actions[request["action"]]()
