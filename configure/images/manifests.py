"""Read the site's add-on files for their workloads and images.

The cluster gets the text itself, never our reading of it: Kubernetes reads YAML 1.1, where 0644 is octal.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ...core.documents import slips, yaml_syntax
from ...core.documents.scalars import is_bare
from ...core.findings import Failure, Finding, Stage
from ...core.images.image_names import Reference
from ...core.text import MIB, read_unicode
from ...inventory.site import Site
from ..guests.kube import CONTROL_PLANE

LIMIT = 4 * MIB
_TEMPLATE = ("spec", "template", "spec")
_POD_SPEC = {
    **dict.fromkeys(("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job"), _TEMPLATE),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    "Pod": ("spec",),
}
_BUILT_IN = ("v1", "apps/v1", "batch/v1")


@dataclass(frozen=True)
class Image:
    name: str
    always_pulled: bool
    line: int


@dataclass(frozen=True)
class Workload:
    api_version: str
    kind: str
    namespace: str
    name: str
    needs_worker: bool  # it does not tolerate the control plane's taint
    images: tuple[Image, ...]


@dataclass(frozen=True)
class Addon:
    path: Path
    text: str
    workloads: tuple[Workload, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def of_site(site: Site) -> list[Addon]:
    """In the order to apply them. Every file's fault is reported."""
    addons, findings = [], []
    for path in (*site.addons.network, *site.addons.manifests):
        try:
            addons.append(read(path))
        except Failure as failure:
            findings += failure.findings
    if findings:
        raise Failure(*findings)
    return addons


def read(path: Path) -> Addon:
    return _parse(path, read_unicode(path, limit=LIMIT))


@lru_cache(maxsize=256)  # a run asks several times, and a large file takes seconds
def _parse(path: Path, text: str) -> Addon:
    with yaml_syntax.reading(path, text, Stage.INPUT):
        composed = YAML(typ="safe", pure=True).compose_all(text)
        documents = [each for each in composed if not _is_null(each)]
    _refuse_slips(path, documents)
    objects = [
        item
        for each in documents
        for item in (_items(each, "items") if _text(each, "kind") == "List" else [each])
    ]
    if not objects:
        raise _fault(path, None, "It holds no Kubernetes object.", "Check that it is the right file.")
    for each in objects:
        _refuse_mistyped_kind(path, each)
        for keys in (("apiVersion",), ("kind",), ("metadata", "name")):
            if not _text(each, *keys):
                fix = "Give plain Kubernetes objects; render a chart or a kustomization first."
                raise _fault(path, each, f"This object has no {'.'.join(keys)}.", fix)
    found = (each for each in objects if _text(each, "apiVersion") in _BUILT_IN)
    return Addon(
        path, text, tuple(_workload(path, each) for each in found if _text(each, "kind") in _POD_SPEC)
    )


def _refuse_slips(path: Path, nodes: list[Node]) -> None:
    """kubectl drops these without a word: a key with no value, and the first of two that are alike."""
    waiting, seen = nodes[::-1], set()
    while waiting:
        if id(node := waiting.pop()) in seen or isinstance(node, ScalarNode):
            continue
        seen.add(id(node))
        if not isinstance(node, MappingNode):
            waiting += node.value[::-1]
            continue
        first: dict[str, Node] = {}
        for key, value in node.value:
            if is_bare(node, key, value):
                raise _fault(path, key, *slips.bare_key(key.value))
            name = key.value if isinstance(key, ScalarNode) else "<<"
            if name != "<<" and first.setdefault(name, value).value != value.value:
                fix = "Keep one of the two, or put back the `- ` or `---` between them."
                raise _fault(path, key, f"`{name}` is set twice.", fix)
        waiting += [value for _, value in node.value[::-1]]


def _refuse_mistyped(path: Path, node: Node | None, *known: str) -> None:
    """The cluster would refuse it too, but only after our checks had passed over what it holds."""
    entries = node.value if isinstance(node, MappingNode) else []
    keys = {key.value: key for key, _ in entries if isinstance(key, ScalarNode)}
    for (key,), message, fix in slips.mistyped_keys(keys, (), known):
        raise _fault(path, keys[key], message, fix)


def _refuse_mistyped_kind(path: Path, item: Node) -> None:
    kind = _text(item, "kind")
    if _text(item, "apiVersion") in _BUILT_IN and kind not in _POD_SPEC:
        for meant in (each for each in _POD_SPEC if slips.resembles(kind, each)):
            raise _fault(path, _at(item, "kind"), f"`{kind}` is no kind; `{meant}` is.", f"Write {meant}.")


def _pod(path: Path, item: Node) -> Node | None:
    """None if it is left out, as in a manifest that changes one field of a workload."""
    node: Node | None = item
    for key in _POD_SPEC[_text(item, "kind")]:
        _refuse_mistyped(path, node, key)
        if stray := _at(node, "containers"):
            raise _fault(path, stray, "`containers` is outside the pod's `spec`.", "Check its indentation.")
        if (node := _at(node, key)) and not isinstance(node, MappingNode):
            raise _fault(path, node, f"`{key}` must hold keys and values.", "Indent what belongs under it.")
    for key in ("containers", "initContainers", "tolerations"):
        if (items := _at(node, key)) and not isinstance(items, SequenceNode) and not _is_null(items):
            raise _fault(path, items, f"`{key}` must be a list.", "Write a `- ` before each item.")
    return node


def _is_null(node: Node) -> bool:
    return str(node.tag).endswith(":null")


def _workload(path: Path, item: Node) -> Workload:
    pod = _pod(path, item)
    _refuse_mistyped(path, _at(item, "metadata"), "namespace")
    _refuse_mistyped(path, pod, "containers", "initContainers", "tolerations", "nodeName")
    for each in _items(pod, "tolerations"):
        _refuse_mistyped(path, each, "key", "operator", "effect")
    tolerant = any(
        _text(each, "effect") in ("", "NoSchedule")
        and _text(each, "key") in (CONTROL_PLANE, *([""] if _text(each, "operator") == "Exists" else []))
        for each in _items(pod, "tolerations")
    )
    return Workload(
        _text(item, "apiVersion"),
        _text(item, "kind"),
        _text(item, "metadata", "namespace") or "default",
        _text(item, "metadata", "name"),
        not (tolerant or _text(pod, "nodeName")),
        tuple(_images(path, pod)),
    )


def _images(path: Path, pod: Node | None) -> Iterator[Image]:
    for container in (*_items(pod, "initContainers"), *_items(pod, "containers")):
        _refuse_mistyped(path, container, "imagePullPolicy")
        place = _at(container, "image") or container
        try:
            reference = Reference.parse(_text(container, "image"))
        except ValueError as error:
            raise _fault(path, place, f"{error}.", "Write it as HOST/PATH:TAG.") from None
        policy = _text(container, "imagePullPolicy") or ("Always" if reference.tag == "latest" else "")
        yield Image(str(reference), policy == "Always", place.start_mark.line + 1)


def _at(node: Node | None, *keys: str) -> Node | None:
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


def _text(node: Node | None, *keys: str) -> str:
    found = _at(node, *keys)
    return str(found.value) if isinstance(found, ScalarNode) and not _is_null(found) else ""


def _items(node: Node | None, key: str) -> list[Node]:
    found = _at(node, key)
    return list(found.value) if isinstance(found, SequenceNode) else []


def _fault(path: Path, node: Node | None, message: str, fix: str) -> Failure:
    line = node.start_mark.line + 1 if node else None
    return Failure(Finding(Stage.INPUT, message, fix, field="addons", file=str(path), line=line))
