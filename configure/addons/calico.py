"""Tell Calico which of a node's addresses is the node's own, as Omnia's first node does."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from ..guests.kube import Object
from ..images.manifests import Addon, Setting
from ..images.yaml_nodes import at, fault, items_at, text_at

VARIABLE = "IP_AUTODETECTION_METHOD"
_CONTAINER = "calico-node"
_BEFORE_ITEMS = re.compile(r"(?:[&!][^\s\[]*|#.*|\s)*")  # an anchor, a tag or comments


def method(subnets: Sequence[IPv4Network], vip: IPv4Address) -> str:
    """The subnets without the VIP.

    Calico takes a NIC's first address that fits. That is the VIP once the node's own was added anew.
    """
    hole = IPv4Network(vip)
    blocks = (block for each in subnets for block in (each.address_exclude(hole) if vip in each else [each]))
    return "cidr=" + ",".join(map(str, sorted(blocks)))


def undecided(addon: Addon) -> Iterator[tuple[Node, MappingNode]]:
    """Each calico-node, as DaemonSet and container, whose file leaves the choice to Calico."""
    if any(at(each, "data", VARIABLE) for each in addon.objects):  # for `envFrom`
        return
    for item in (each for each in addon.objects if text_at(each, "kind") == "DaemonSet"):
        for container in items_at(item, "spec", "template", "spec", "containers"):
            decided = any(text_at(each, "name") == VARIABLE for each in items_at(container, "env"))
            if (
                isinstance(container, MappingNode)
                and text_at(container, "name") == _CONTAINER
                and not decided
            ):
                yield item, container


def with_method(addon: Addon, value: str) -> Addon:
    """The text gains the variable, and no other character changes."""
    entry, text = json.dumps({"name": VARIABLE, "value": value}), addon.text
    found = list(undecided(addon))
    for index, added in sorted({_insertion(addon, each, entry) for _, each in found}, reverse=True):
        text = text[:index] + added + text[index:]
    settings = tuple(Setting(VARIABLE, value, _path(item), _present) for item, _ in found[:1])
    return replace(addon, text=text, settings=settings)


def _insertion(addon: Addon, container: MappingNode, entry: str) -> tuple[int, str]:
    text = addon.text

    def line_before(index: int, added: str) -> tuple[int, str]:
        return index, f"{added}\n" + " " * (index - text.rfind("\n", 0, index) - 1)

    if not (env := at(container, "env")):
        index, added = container.value[0][0].start_mark.index, f'"env": [{entry}]'
        return (index, f"{added}, ") if container.flow_style else line_before(index, added)
    if not isinstance(env, SequenceNode):
        raise fault(addon.path, env, "`env` must be a list.", "Write a `- ` before each item, or remove it.")
    skipped = _BEFORE_ITEMS.match(text, env.start_mark.index)
    assert skipped  # it matches nothing too
    if env.flow_style:
        return skipped.end() + 1, entry + ", " * bool(env.value)
    return line_before(skipped.end(), f"- {entry}")


def _path(item: Node) -> str:
    namespace, name = text_at(item, "metadata", "namespace") or "default", text_at(item, "metadata", "name")
    return f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}"


def _present(item: Object) -> str | None:
    containers = item["spec"]["template"]["spec"]["containers"]
    variables = (each for container in containers for each in container.get("env", []))
    return next((each.get("value") for each in variables if each["name"] == VARIABLE), None)
