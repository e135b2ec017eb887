"""Look into YAML that is meant for another program, without giving its values a type."""

from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ...core.documents import slips, yaml_syntax
from ...core.documents.scalars import is_bare
from ...core.findings import Failure, Finding, Stage


def documents(path: Path, text: str) -> list[Node]:
    with yaml_syntax.reading(path, text, Stage.INPUT):
        return [each for each in YAML(typ="safe", pure=True).compose_all(text) if not is_null(each)]


def walk(nodes: list[Node]) -> list[Node]:
    """These and every value below them, each once, in the file's order."""
    waiting, found = nodes[::-1], {}
    while waiting:
        if id(node := waiting.pop()) not in found:
            found[id(node)] = node
            if not isinstance(node, ScalarNode):
                waiting += [each[1] if isinstance(each, tuple) else each for each in node.value[::-1]]
    return list(found.values())


def refuse_slips(path: Path, nodes: list[Node]) -> None:
    """kubectl and Helm drop these without a word: a key with no value, and the first of two alike."""
    for node in walk(nodes):
        first: dict[str, Node] = {}
        if not isinstance(node, MappingNode):
            continue
        for key, value in node.value:
            if is_bare(node, key, value):
                raise fault(path, key, *slips.bare_key(key.value))
            name = key.value if isinstance(key, ScalarNode) else "<<"
            if name != "<<" and first.setdefault(name, value).value != value.value:
                fix = "Keep one of the two, or put back the `- ` or `---` between them."
                raise fault(path, key, f"`{name}` is set twice.", fix)


def is_null(node: Node) -> bool:
    return str(node.tag).endswith(":null")


def at(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = _entry(node, key, set())
    return node


def _entry(node: Node | None, key: str, seen: set[int]) -> Node | None:
    if not isinstance(node, MappingNode) or id(node) in seen:
        return None
    seen.add(id(node))  # an alias may lead in a circle
    entries = {name.value: value for name, value in node.value if isinstance(name, ScalarNode)}
    merged = entries.get("<<")
    parents = merged.value if isinstance(merged, SequenceNode) else [merged]
    return entries.get(key) or next(filter(None, (_entry(each, key, seen) for each in parents)), None)


def text_at(node: Node | None, *keys: str) -> str:
    found = at(node, *keys)
    return str(found.value) if isinstance(found, ScalarNode) and not is_null(found) else ""


def items_at(node: Node | None, *keys: str) -> list[Node]:
    found = at(node, *keys)
    return list(found.value) if isinstance(found, SequenceNode) else []


def fault(path: Path, node: Node | None, message: str, fix: str) -> Failure:
    line = node.start_mark.line + 1 if node else None
    return Failure(Finding(Stage.INPUT, message, fix, field="addons", file=str(path), line=line))
