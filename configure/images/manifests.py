"""Read the site's add-on files for their workloads and images.

The cluster gets the text itself, never our reading of it: Kubernetes reads YAML 1.1, where 0644 is octal.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ...core.documents import slips
from ...core.findings import Failure
from ...core.images.image_names import Reference
from ...core.text import MIB, read_unicode
from ...inventory.site import Site
from ..guests.kube import CONTROL_PLANE, Object
from .yaml_nodes import at, documents, fault, is_null, items_at, refuse_slips, text_at

LIMIT = 4 * MIB
_TEMPLATE = ("spec", "template", "spec")
_POD_SPEC = {
    **dict.fromkeys(("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job"), _TEMPLATE),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    "Pod": ("spec",),
}
_BUILT_IN = ("v1", "apps/v1", "batch/v1")
_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Image:
    name: str
    always_pulled: bool
    line: int | None  # None in a chart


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
    text: str = field(repr=False)
    workloads: tuple[Workload, ...]
    objects: tuple[Node, ...] = field(default=(), compare=False, repr=False)
    settings: tuple["Setting", ...] = ()  # what the site, and not the file, put into the text

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    held_by: str  # the object's path in the API
    read: Callable[[Object], str | None]  # its present value, from that object


def of_site(site: Site) -> list[Addon]:
    """Only for programs written against a release that had no charts."""
    entries = (*site.addons.network, *site.addons.manifests)
    return read_each(read, [each for each in entries if isinstance(each, Path)])


def read_each(reader: Callable[[_T], _R], entries: Iterable[_T]) -> list[_R]:
    """Every file's fault is reported."""
    found, findings = [], []
    for entry in entries:
        try:
            found.append(reader(entry))
        except Failure as failure:
            findings += failure.findings
    if findings:
        raise Failure(*findings)
    return found


def read(path: Path) -> Addon:
    return _parse(path, read_unicode(path, limit=LIMIT))


@lru_cache(maxsize=256)  # a run asks several times, and a large file takes seconds
def _parse(path: Path, text: str) -> Addon:
    written = documents(path, text)
    refuse_slips(path, written)
    if not (objects := objects_in(written)):
        raise fault(path, None, "It holds no Kubernetes object.", "Check that it is the right file.")
    for each in objects:
        _refuse_mistyped_kind(path, each)
        for keys in (("apiVersion",), ("kind",), ("metadata", "name")):
            if not text_at(each, *keys):
                fix = (
                    "Give plain Kubernetes objects. List a chart's values as `{chart: PATH, values: FILE}`, "
                    "and render a kustomization first."
                )
                raise fault(path, each, f"This object has no {'.'.join(keys)}.", fix)
    return Addon(path, text, workloads_in(path, objects), objects)


def objects_in(written: list[Node]) -> tuple[Node, ...]:
    return tuple(
        item
        for each in written
        for item in (items_at(each, "items") if text_at(each, "kind") == "List" else [each])
    )


def workloads_in(path: Path, objects: Iterable[Node], namespace: str = "default") -> tuple[Workload, ...]:
    found = (each for each in objects if text_at(each, "apiVersion") in _BUILT_IN)
    return tuple(_workload(path, each, namespace) for each in found if text_at(each, "kind") in _POD_SPEC)


def _refuse_mistyped(path: Path, node: Node | None, *known: str) -> None:
    """The cluster would refuse it too, but only after our checks had passed over what it holds."""
    entries = node.value if isinstance(node, MappingNode) else []
    keys = {key.value: key for key, _ in entries if isinstance(key, ScalarNode)}
    for (key,), message, fix in slips.mistyped_keys(keys, (), known):
        raise fault(path, keys[key], message, fix)


def _refuse_mistyped_kind(path: Path, item: Node) -> None:
    kind = text_at(item, "kind")
    if text_at(item, "apiVersion") in _BUILT_IN and kind not in _POD_SPEC:
        for meant in (each for each in _POD_SPEC if slips.resembles(kind, each)):
            raise fault(path, at(item, "kind"), f"`{kind}` is no kind; `{meant}` is.", f"Write {meant}.")


def _pod(path: Path, item: Node) -> Node | None:
    """None if it is left out, as in a manifest that changes one field of a workload."""
    node: Node | None = item
    for key in _POD_SPEC[text_at(item, "kind")]:
        _refuse_mistyped(path, node, key)
        if stray := at(node, "containers"):
            raise fault(path, stray, "`containers` is outside the pod's `spec`.", "Check its indentation.")
        if (node := at(node, key)) and not isinstance(node, MappingNode):
            raise fault(path, node, f"`{key}` must hold keys and values.", "Indent what belongs under it.")
    for key in ("containers", "initContainers", "tolerations"):
        if (items := at(node, key)) and not isinstance(items, SequenceNode) and not is_null(items):
            raise fault(path, items, f"`{key}` must be a list.", "Write a `- ` before each item.")
    return node


def _workload(path: Path, item: Node, namespace: str) -> Workload:
    pod = _pod(path, item)
    _refuse_mistyped(path, at(item, "metadata"), "namespace")
    _refuse_mistyped(path, pod, "containers", "initContainers", "tolerations", "nodeName")
    for each in items_at(pod, "tolerations"):
        _refuse_mistyped(path, each, "key", "operator", "effect")
    tolerant = any(
        text_at(each, "effect") in ("", "NoSchedule")
        and text_at(each, "key") in (CONTROL_PLANE, *([""] if text_at(each, "operator") == "Exists" else []))
        for each in items_at(pod, "tolerations")
    )
    return Workload(
        text_at(item, "apiVersion"),
        text_at(item, "kind"),
        text_at(item, "metadata", "namespace") or namespace,
        text_at(item, "metadata", "name"),
        not (tolerant or text_at(pod, "nodeName")),
        tuple(_images(path, pod)),
    )


def _images(path: Path, pod: Node | None) -> Iterator[Image]:
    for container in (*items_at(pod, "initContainers"), *items_at(pod, "containers")):
        _refuse_mistyped(path, container, "imagePullPolicy")
        place = at(container, "image") or container
        try:
            reference = Reference.parse(text_at(container, "image"))
        except ValueError as error:
            raise fault(path, place, f"{error}.", "Write it as HOST/PATH:TAG.") from None
        policy = text_at(container, "imagePullPolicy") or ("Always" if reference.tag == "latest" else "")
        yield Image(str(reference), policy == "Always", place.start_mark.line + 1)
